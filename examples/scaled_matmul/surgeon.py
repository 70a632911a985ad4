import sys

import onnx_graft

RULE = """
<domain: "pattern">
FuseScaledMatMul <factor> (a, b) => (y) {
  product = MatMul(a, b)
  k = Constant<value_float = @factor>()
  y = Mul(product, k)
}
<domain: "replacement">
FuseScaledMatMul <factor> (a, b) => (y) {
  y = com.microsoft.FusedMatMul<alpha = @factor>(a, b)
}
"""


def is_float(match: onnx_graft.Match) -> bool:
    return match["a"].dtype == "float"


rules = onnx_graft.Rules(RULE, where=is_float)
print(onnx_graft.apply(sys.argv[1], sys.argv[2], rules=rules))
