"""Each trial runs one operation as a model calls it, and compares it with float64 on the CPU.

A trial takes a `Bench` and its shape. Its module may import nothing of ours but `bench`: the two together are the
stand-alone script that reproduces a fault.
"""
