set(MODULE_NAME TumorSegExtension)

# Refresh both lists with: python Testing/support/cmake_lists.py
set(MODULE_PYTHON_SCRIPTS
  TumorSegExtension.py
  TumorSegExtensionLib/TumorSegEditorEffect/TumorSegEffect.py
  TumorSegExtensionLib/__init__.py
  TumorSegExtensionLib/markups.py
  TumorSegExtensionLib/packages.py
  TumorSegExtensionLib/pages/__init__.py
  TumorSegExtensionLib/pages/base.py
  TumorSegExtensionLib/pages/breast.py
  TumorSegExtensionLib/pages/cohort.py
  TumorSegExtensionLib/pages/follow_up.py
  TumorSegExtensionLib/pages/liver.py
  TumorSegExtensionLib/pages/organ.py
  TumorSegExtensionLib/pages/train.py
  TumorSegExtensionLib/panel.py
  TumorSegExtensionLib/resources.py
  TumorSegExtensionLib/runner.py
  TumorSegExtensionLib/self_test.py
  TumorSegExtensionLib/session.py
  TumorSegExtensionLib/state.py
  TumorSegExtensionLib/views.py
  TumorSegExtensionLib/widgets/__init__.py
  TumorSegExtensionLib/widgets/dialogs.py
  TumorSegExtensionLib/widgets/effect_options.py
  TumorSegExtensionLib/widgets/lesion_list.py
  TumorSegExtensionLib/widgets/phases.py
  TumorSegExtensionLib/widgets/placement.py
  TumorSegExtensionLib/widgets/segment_selector.py
  TumorSegExtensionLib/widgets/settings_form.py
  TumorSegExtensionLib/widgets/tables.py
  )

set(MODULE_PYTHON_RESOURCES
  Resources/Icons/TumorSegExtension.png
  Resources/Scripts/batch.py
  Resources/UI/Advanced.ui
  Resources/UI/Breast.ui
  Resources/UI/Cohort.ui
  Resources/UI/Drawing.ui
  Resources/UI/Effect.ui
  Resources/UI/FollowUp.ui
  Resources/UI/Lesions.ui
  Resources/UI/Liver.ui
  Resources/UI/Phases.ui
  Resources/UI/Status.ui
  Resources/UI/Train.ui
  Resources/UI/TumorSegExtension.ui
  Resources/requirements.txt
  )

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

add_subdirectory(Logic)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
