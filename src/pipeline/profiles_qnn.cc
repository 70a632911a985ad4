#include "pipeline/profiles_qnn.h"

#include "ops/runtime_ops.h"

namespace graft {

Target qnn_gpu_target() {
  return {"qnn", "QNNExecutionProvider", "gpu",
          "AttentionToGroupQueryAttention(padding=right),PackQKVForGroupQueryAttention,"
          "FuseSkipRMSNormalization,AttentionMaskToSequenceLengths"};
}

Target qnn_npu_target() {
  return {"qnn", "QNNExecutionProvider", "npu",
          "AttentionToGroupQueryAttention(padding=right),PackQKVForGroupQueryAttention,"
          "FuseSkipRMSNormalization,AttentionMaskToSequenceLengths,SimplifiedLayerNormToL2Norm"};
}

Target qnn_htp_target() {
  return {"qnn-htp",
          "QNNExecutionProvider",
          "npu",
          "FuseGelu,LowerRuntimeOperators(operators=[SkipLayerNormalization,"
          "SkipSimplifiedLayerNormalization,PackedMultiHeadAttention,MatMulNBits]),"
          "UnpackGroupQueryAttentionQKV,SeparateGroupQueryAttentionRoPE,Rank4RMSNormToRank3,"
          "DecomposeOnnxRotaryEmbedding,TensorScatterToScatterND,DecomposeAttention",
          {"Attention", "RotaryEmbedding", "TensorScatter", "Range", gqa::kOp, mha::kOp,
           ms("PackedMultiHeadAttention"), ms("RotaryEmbedding"), ms("MatMulNBits"),
           skip_norm::kLayerNorm, skip_norm::kRmsNorm}};
}

}  // namespace graft
