"""Spectra, complex numbers and SVDF."""

from tests.support.tflite_cases.table import SIZES, makes, shape_of


@makes("RFFT2D", ("float32",))
def spectrum(net, label, dtype):
    lengths = [net.pick(1, 1, 2, 8), net.pick(2, 4, 16, 64, 512)]
    shape = [*shape_of(net, 1, 3)[:-1], *(net.pick(n, n, n + 3, n // 2 + 1) for n in lengths)]
    net.add(label, [net.input(shape, dtype), net.constant(lengths)], [net.output("complex64")])


@makes("REAL IMAG COMPLEX_ABS", ("complex64",))
def part(net, label, dtype):
    """After a product and some movement."""
    shape = shape_of(net, 2, 3)
    product, turned, flat = (net.tensor(dtype) for _ in range(3))
    net.add("MUL", [net.input(shape, dtype), net.input(shape[-1:], dtype)], [product], "Mul")
    net.add("EXPAND_DIMS", [product, net.constant([-1])], [turned])
    net.add("RESHAPE", [turned, net.constant([-1, shape[0]])], [flat])
    net.add(label, [flat], [net.output("float32")])


@makes("SVDF", ("float32", "int8", "hybrid"))
def svdf(net, label, dtype):
    batch, depth, units, rank, memory = (
        net.integer(1, 3),
        net.pick(*SIZES),
        net.pick(*SIZES),
        net.integer(1, 3),
        net.integer(1, 9),
    )
    filters, is_integer = units * rank, dtype == "int8"
    types = {"int8": ("int8", "int16", "int32", "int16"), "hybrid": ("int8", "int8", "float32", "float32")}
    feature, time, bias, state = types.get(dtype, ["float32"] * 4)
    kind = "int8" if is_integer else "float32"

    def weights(shape, stored):
        most = {"int8": 127, "int16": 3000}.get(stored)
        return net.constant(
            net.random(shape, stored, most and (-most, most)), most and (net.rng.uniform(0.2, 0.5) / most, 0)
        )

    inputs = [net.input([batch, depth], kind, net.encoding(kind)), weights([filters, depth], feature)]
    inputs += [weights([filters, memory], time), net.pick(net.constant(net.random([units], bias)), -1)]
    inputs.append(net.tensor(state, net.encoding(state, 0.05, 0.3), [batch, filters * memory], variable=True))
    options = {
        "fusedActivationFunction": net.pick(1, int(is_integer)),
        "asymmetricQuantizeInputs": net.pick(True, False),
    }
    net.add(label, inputs, [net.output(kind, net.encoding(kind, 0.03, 0.2))], "SVDF", rank=rank, **options)
