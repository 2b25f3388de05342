"""Compiling a model ahead of time, into a library that needs neither LLVM nor flatlite.

    platforms       the systems that a library can be for, and their default targets
    names           what a library may be called
    interface       what the library's user sees: its graphs, with their inputs and outputs
    variant         the model compiled for one target, by the interpreter's own pipeline
    layout          a variant's memory: one block for each instance, and one of constants that all share
    c_sources       the header, and the runtime with its description of the model
    toolchain       Zig, which compiles those and links them with the kernels
    python_module   the module with an `Interpreter`
    output_folder   writing the files
    library         the whole way (start here)

`templates/` has the hand-written C and Python, which are the same for every model.
"""
