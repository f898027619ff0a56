# find_package(heddle) gives heddle::runtime, heddle::runtime_static and heddle::run; and unless the runtime was
# installed alone, heddle::heddle and heddle::command.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/heddle-targets.cmake)
