# Written by `vkplan export`. Build it alone, or add_subdirectory() it and link vkplan::${name}.
cmake_minimum_required(VERSION 3.18)
set(name model)
project(vkplan_${name} C)

set(is_alone OFF)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    set(is_alone ON)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE MinSizeRel)
    endif()
endif()

# Only the headers: the loader is found at run time.
find_path(Vulkan_INCLUDE_DIR vulkan/vulkan_core.h HINTS "$ENV{VULKAN_SDK}/include" "$ENV{VULKAN_SDK}/Include")
if(NOT Vulkan_INCLUDE_DIR)
    message(FATAL_ERROR "Vulkan's headers were not found. Install libvulkan-dev or the Vulkan SDK, or pass "
                        "-DVulkan_INCLUDE_DIR=the folder that holds vulkan/")
endif()
find_package(Threads REQUIRED)

add_library(vkplan_${name} src/model.c src/runtime.c)
add_library(vkplan::${name} ALIAS vkplan_${name})
target_include_directories(vkplan_${name} PUBLIC include)
target_include_directories(vkplan_${name} SYSTEM PUBLIC "${Vulkan_INCLUDE_DIR}")
target_link_libraries(vkplan_${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(vkplan_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
                                                WINDOWS_EXPORT_ALL_SYMBOLS ON)

if(is_alone)
    # In hexadecimal, so that any path stays text.
    string(HEX "${PROJECT_SOURCE_DIR}/${name}.weights" path)
    string(REGEX REPLACE ".." "\\\\x\\0" path "${path}")
    file(CONFIGURE OUTPUT weights_path.h CONTENT "#define WEIGHTS_PATH \"@path@\"\n" @ONLY)
    add_executable(run run.c)
    target_include_directories(run PRIVATE "${PROJECT_BINARY_DIR}")
    target_link_libraries(run PRIVATE vkplan::${name})
    set_target_properties(run PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
endif()
