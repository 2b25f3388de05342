"""The default delegate: it compiles partitions to SIMD code for this CPU.

nodes → (bridges) → tasks over strided views → (passes) → fewer tasks → stages of kernel calls → one foreign call
"""
