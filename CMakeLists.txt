cmake_minimum_required(VERSION 3.20.6...3.28)

project(TumorSegExtension)

# The extension has no public address yet. Set these, and scm_url in TumorSegExtension.json, to publish it.
set(EXTENSION_HOMEPAGE "" CACHE STRING "Address of the extension's web page")
set(EXTENSION_ICONURL "" CACHE STRING "Address of TumorSegExtension/Resources/Icons/TumorSegExtension.png")
set(EXTENSION_SCREENSHOTURLS "" CACHE STRING "Addresses of the screenshots in docs/images")

set(EXTENSION_CONTRIBUTORS "TumorSegExtension contributors")
set(EXTENSION_DESCRIPTION "Outlines and measures liver tumours in CT and breast tumours in DCE-MRI from a line, a box or a click. For research, not diagnosis.")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(TumorSegExtension)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
