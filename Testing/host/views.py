"""A real slice view without Qt: Slicer's own displayable managers take the mouse events and draw."""

import slicer
import vtk

DISPLAYABLE_MANAGERS = ("vtkMRMLMarkupsDisplayableManager", "vtkMRMLSegmentationsDisplayableManager2D")
SIZE_PX = 512


class SliceView:
    """The red view. Only a real render window, as for screenshots, needs OpenGL."""

    def __init__(self, application, window=None):
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application)
        self.logic.SetMRMLScene(application.GetMRMLScene())
        self.node = self.logic.AddSliceNode("Red")
        self.window = window or vtk.vtkGenericOpenGLRenderWindow()
        self.window.SetSize(SIZE_PX, SIZE_PX)
        self.renderer = vtk.vtkRenderer()
        self.window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)
        self.interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        self.interactor.EnableRenderOff()
        self.interactor.Enable()
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application)
        for name in DISPLAYABLE_MANAGERS:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.managers = factory.InstantiateDisplayableManagers(self.renderer)
        self.managers.UnRegister(None)
        self.managers.SetMRMLDisplayableNode(self.node)
        self.style = slicer.vtkMRMLSliceViewInteractorStyle()
        self.style.SetSliceLogic(self.logic)
        self.style.SetDisplayableManagers(self.managers)
        self.style.SetInteractor(self.interactor)

    def reset_geometry(self):
        self.node.SetOrientationToAxial()
        self.node.SetDimensions(SIZE_PX, SIZE_PX, 1)
        self.node.SetFieldOfView(250, 250, 1)

    def move_pointer(self, position_ras):
        """Scroll to the slice through ``position_ras`` and move the mouse pointer there."""
        self.node.JumpSliceByOffsetting(*position_ras)
        to_pixels = vtk.vtkMatrix4x4()
        vtk.vtkMatrix4x4.Invert(self.node.GetXYToRAS(), to_pixels)
        x, y, _, _ = to_pixels.MultiplyPoint((*position_ras, 1))
        self.interactor.SetEventPosition(round(x), round(y))
        self.interactor.MouseMoveEvent()

    def click_at(self, position_ras):
        self.move_pointer(position_ras)
        self.interactor.LeftButtonPressEvent()
        self.interactor.LeftButtonReleaseEvent()

    def right_click(self):
        self.interactor.RightButtonPressEvent()
        self.interactor.RightButtonReleaseEvent()

    def drag_point(self, start_ras, end_ras):
        self.move_pointer(start_ras)
        self.interactor.LeftButtonPressEvent()
        self.move_pointer(end_ras)
        self.interactor.LeftButtonReleaseEvent()

    def get_centre_ras(self):
        return tuple(self.node.GetSliceToRAS().GetElement(row, 3) for row in range(3))
