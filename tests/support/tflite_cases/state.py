"""Operators that remember between calls."""

from tests.support.tflite_cases.table import SIZES, makes


@makes("UNIDIRECTIONAL_SEQUENCE_LSTM", ("float32", "int8", "hybrid"))
def lstm(net, label, dtype):
    steps, batch, depth, units = net.integer(1, 6), net.integer(1, 3), net.pick(*SIZES), net.pick(*SIZES[2:])
    coupled, peeps, normalizes, projects = (net.pick(True, False, False) for _ in range(4))
    time_major, integer = net.pick(True, False), dtype == "int8"
    width = net.integer(1, units) if projects and not (integer and peeps) else units  # wider ones crash LiteRT
    kind, hidden = "int8" if integer else "float32", net.encoding(dtype, 0.006, 0.01)
    state = net.encoding(dtype, 0.01, 0.03) if projects else hidden
    weight, wide, bias = (
        "float32" if dtype == "float32" else "int8",
        "int16" if integer else kind,
        "int32" if integer else kind,
    )

    def constant(shape, stored):
        most = {"float32": 0.3, "int8": 127, "int16": 30000, "int32": 5000}[stored]
        encoding = None if stored == "float32" else (net.rng.uniform(0.15, 0.5) / most, 0)
        return net.constant(net.random(shape, stored, (-most, most)), encoding)

    def gates(shape, stored, count=4, present=True):
        return [constant(shape, stored) if present and (n or not coupled) else -1 for n in range(count)]

    x = net.input([steps, batch, depth] if time_major else [batch, steps, depth], kind, net.encoding(dtype))
    inputs = [x, *gates([units, depth], weight), *gates([units, width], weight)]
    inputs += [*gates([units], wide if integer else weight, 3, peeps), *gates([units], bias)]
    inputs += [constant([width, units], weight), net.pick(constant([width], bias), -1)] if projects else [-1, -1]
    inputs.append(net.tensor(kind, state, [batch, width], variable=True))
    inputs.append(net.tensor(wide, (2.0 ** -net.integer(9, 15), 0) if integer else None, [batch, units], variable=True))
    inputs += gates([units], wide, 4, normalizes)
    options = {"cellClip": net.pick(0.0, 10.0, 0.7), "projClip": net.pick(0.0, 0.3), "timeMajor": time_major}
    options |= {
        "fusedActivationFunction": net.pick(4, 4, 4 if integer else 1),
        "asymmetricQuantizeInputs": net.pick(True, False),
    }
    operator = net.add(label, inputs, [net.output(kind, state)], "UnidirectionalSequenceLSTM", **options)
    if integer:
        sums = [net.tensor("int16", (net.rng.uniform(2e-4, 1e-3), 0), [0]) for _ in range(4)]
        operator.intermediates = [*sums, net.tensor("int8", hidden, [0])]


@makes("VAR_HANDLE", ("float32", "int8"))
def ring_buffer(net, label, dtype):
    """Also READ_VARIABLE, ASSIGN_VARIABLE and CALL_ONCE, as a streaming model uses them."""
    kept, fresh, width, encoding = net.integer(1, 5), net.integer(1, 3), net.pick(*SIZES), net.encoding(dtype)
    name, main = f"ring{len(net.model.subgraphs)}", net.graph

    def handle():
        net.add(label, [], [result := net.tensor("resource")], "VarHandle", container="", sharedName=name)
        return result

    net.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=len(net.model.subgraphs))
    ring, old, new = handle(), net.tensor(dtype, encoding, [kept, width]), net.tensor(dtype, encoding)
    net.add("READ_VARIABLE", [ring], [old])
    joined = net.output(dtype, encoding)
    net.add("CONCATENATION", [old, net.input([fresh, width], dtype, encoding)], [joined], "Concatenation", axis=0)
    net.add("SLICE", [joined, net.constant([fresh, 0]), net.constant([-1, -1])], [new])
    net.add("ASSIGN_VARIABLE", [ring, new], [])
    net.begin_graph()
    net.add("ASSIGN_VARIABLE", [handle(), net.constant(net.random([kept, width], dtype), encoding)], [])
    net.graph = main
