"""Small ONNX models, written in ONNX's own text syntax."""

import onnx
import onnx.parser


def parse(graph, opset=18):
    """`graph` is such as `(float[n] x) => (float[n] y) { y = Neg(x) }`."""
    imports = f'["" : {opset}, "com.example" : 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> model {graph}")


def save(folder, graph, opset=18):
    path = folder / "model.onnx"
    onnx.save(parse(graph, opset) if isinstance(graph, str) else graph, path)
    return path
