"""RoIAlign's weighted gather as one operator, so that the gathered rows, 800 MB for 1,000 RoIs, never exist."""

import openvino as ov
import openvino.opset13 as op


def fuse_weighted_gathers(graph: ov.Model) -> None:
    """ONNX has no such operator, so the graph says weights [N, 1, T] @ table[rows [N, T]]. OpenVINO's needs N fixed."""
    for product in graph.get_ops():
        if product.get_type_name() == "MatMul" and (gather := product.input_value(1).node).get_type_name() == "Gather":
            table, rows, _ = gather.input_values()
            if rows.partial_shape.is_static and (len(table.partial_shape), len(rows.partial_shape)) == (2, 2):
                sums = op.embedding_bag_packed_sum(table, rows, op.squeeze(product.input_value(0), 1))
                product.output(0).replace(op.unsqueeze(sums, 1).output(0))
