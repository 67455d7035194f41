"""The stand-in must behave as PythonQt was seen to, or refuse where PythonQt fails silently."""

import functools
import gc

import numpy as np
import pytest
from PySide6 import QtWidgets

from host import pythonqt, widgets
from host.qt_modules import get_qt_application, qt


@pytest.fixture(autouse=True)
def application():
    get_qt_application()


@pytest.mark.parametrize(
    ("class_name", "name"), [("QPushButton", "text"), ("QComboBox", "count"), ("QComboBox", "currentData")]
)
def test_property_hides_getter(class_name, name):
    with pytest.raises(TypeError):
        getattr(getattr(qt, class_name)(), name)()


def test_other_getters_are_methods():
    assert qt.QVBoxLayout().count() == 0
    assert qt.QTableWidgetItem("cell").text() == "cell"
    assert qt.QTableWidget().currentRow() == -1
    assert qt.QCheckBox().isChecked() is False


@pytest.mark.parametrize(("name", "value"), [("curentIndex", 0), ("count", 3)])
def test_only_writable_property_can_be_set(name, value):
    with pytest.raises(AttributeError):
        setattr(qt.QComboBox(), name, value)


def test_keywords_are_refused():
    with pytest.raises(ValueError, match="keyword"):
        qt.QLabel(text="x")


def test_enums_are_flat_integers():
    assert qt.Qt.Checked == 2
    item = qt.QTableWidgetItem()
    item.setCheckState(qt.Qt.Checked)
    item.setFlags(qt.Qt.ItemIsEnabled | qt.Qt.ItemIsSelectable)
    assert (item.checkState(), item.flags()) == (2, 33)
    with pytest.raises(AttributeError):
        qt.Qt.CheckState.Checked  # noqa: B018


def test_slot_receives_arguments_by_arity():
    button, received = qt.QPushButton(), {}
    button.clicked.connect(lambda *arguments: received.update(all=arguments))
    button.connect("clicked(bool)", lambda x=5: received.update(default=x))
    button.connect("clicked(bool)", lambda: received.update(none=()))
    button.connect("clicked()", lambda x=5: received.update(omitted=x))
    button.click()
    assert received == {"all": (False,), "default": False, "none": (), "omitted": 5}


def test_slot_exception_is_collected():
    button = qt.QPushButton()
    button.connect("clicked(bool)", functools.partial(lambda first: None, 1))
    button.click()
    assert isinstance(pythonqt.slot_errors.pop(), TypeError)


@pytest.mark.parametrize("signature", ["currentIndexChanged(QString)", "curentIndexChanged(int)"])
def test_unknown_signal_is_rejected(signature):
    with pytest.raises(AttributeError):
        qt.QComboBox().connect(signature, print)


@pytest.mark.parametrize(
    ("class_name", "name", "value", "expected"),
    [
        ("QSpinBox", "value", 2.7, 2),
        ("QSpinBox", "value", np.int64(3), 3),
        ("QDoubleSpinBox", "value", np.float32(1.5), 1.5),
        ("QCheckBox", "checked", np.True_, True),
        ("QLabel", "text", None, "None"),
    ],
)
def test_values_are_converted(class_name, name, value, expected):
    widget = getattr(qt, class_name)()
    setattr(widget, name, value)
    assert getattr(widget, name) == expected


@pytest.mark.parametrize(
    ("class_name", "name", "text"), [("QDoubleSpinBox", "value", "2.5"), ("QCheckBox", "checked", "False")]
)
def test_text_is_neither_a_number_nor_a_bool(class_name, name, text):
    with pytest.raises(AttributeError):
        setattr(getattr(qt, class_name)(), name, text)


def test_text_and_list_values_are_converted():
    label, combo = qt.QLabel(), qt.QComboBox()
    label.setText(3)
    combo.addItem("item", [1, 2])
    assert (label.text, combo.itemData(0)) == ("3", (1, 2))


def test_child_is_deleted_with_parent():
    parent = qt.QWidget()
    child = qt.QLabel(parent)
    del parent
    gc.collect()
    with pytest.raises(ValueError, match="destroyed"):
        child.show()


def test_empty_layout_is_false():
    layout = qt.QVBoxLayout()
    parent = qt.QWidget()
    parent.setLayout(layout)
    assert not layout
    layout.addWidget(qt.QLabel())
    parent.show()
    assert layout


def test_qt_classes_cannot_be_subclassed():
    with pytest.raises(TypeError, match="subclass"):

        class Mine(qt.QWidget):
            pass


def test_stand_in_exposes_only_real_members():
    selector = pythonqt.wrap_value(widgets.qMRMLNodeComboBox())
    assert selector.currentNode() is None
    for name in ("activate_node", "rebuild_rows", "currentIndex"):
        assert not hasattr(selector, name)
    with pytest.raises(AttributeError, match="full signature"):
        selector.currentNodeChanged.connect(print)
    with pytest.raises(NotImplementedError):
        selector.addAttribute("vtkMRMLNode", "name")


@pytest.mark.parametrize("stand_in", widgets.WIDGET_CLASSES.values())
def test_stand_ins_have_the_real_base_and_no_invented_property(stand_in):
    widget, meta = stand_in(), stand_in.staticMetaObject
    base = pythonqt.SLICER_WIDGETS[stand_in.__name__]["base"]
    assert isinstance(widget, widgets.WIDGET_CLASSES.get(base) or getattr(QtWidgets, base))
    first = pythonqt.get_qt_class(stand_in).staticMetaObject.propertyCount()
    property_names = {meta.property(n).name() for n in range(first, meta.propertyCount())}
    assert property_names <= set(pythonqt.list_slicer_members(stand_in, "properties"))


@pytest.mark.parametrize(
    ("child", "message"),
    [
        ('<widget class="qMRMLNoSuchBox" name="a"/>', "unknown class"),
        ('<widget class="QLabel" name="a"><property name="txet"><string/></property></widget>', "txet"),
    ],
)
def test_invalid_ui_file_is_rejected(tmp_path, child, message):
    path = tmp_path / "form.ui"
    path.write_text(f'<ui version="4.0"><widget class="QWidget" name="form">{child}</widget></ui>')
    file = qt.QFile(str(path))
    assert file.open(qt.QFile.ReadOnly)
    with pytest.raises(ValueError, match=message):
        qt.QUiLoader().load(file)
