#include "pipeline/profiles_qnn.h"

#include "pipeline/profiles_clean_up.h"

namespace graft {
namespace {

// An attention that the provider refuses is lowered while the mask is still there to size it.
// One that it takes is not fused into a form that it does not.
constexpr Stage kRetargeting = {
    "retargeting",
    "GroupQueryAttentionBiasToLengths,LowerForProvider(operators=[Attention,GroupQueryAttention])"};

// Spelled out, a norm overflows float16, and HTP cannot compile the Erf of a Gelu. It spells out an
// attention itself, so nothing is gained by raising one.
constexpr Stage kNorms = {
    "raising",
    "FuseLayerNormalization(runtime_ops=true),FuseRMSNormalization(runtime_ops=true),"
    "FuseGelu(runtime_ops=true)"};

constexpr Stage kAngles = {"angles", "LookUpAngles"};
constexpr Stage kFitting = {"fitting", "LowerForProvider"};
// What lowering makes of fixed sizes is constant, and folding it can show further forms.
constexpr Stage kFolding = {"fitting", "LowerForProvider,FoldConstants,RemoveNoOps", true};

}  // namespace

Target qnn_gpu_target() {
  return {.provider = "qnn",
          .runtime_name = "QNNExecutionProvider",
          .device = "gpu",
          .surgeons =
              "AttentionToGroupQueryAttention(padding=right),PackQKVForGroupQueryAttention,"
              "FuseSkipRMSNormalization,AttentionMaskToSequenceLengths(rebuild_mask=true)",
          .backend = "qnn-gpu",
          .preparing = {kRetargeting},
          .finishing = {kFitting}};
}

Target qnn_npu_target() {
  return {.provider = "qnn",
          .runtime_name = "QNNExecutionProvider",
          .device = "npu",
          .surgeons =
              "AttentionToGroupQueryAttention(padding=right),PackQKVForGroupQueryAttention,"
              "FuseSkipRMSNormalization,AttentionMaskToSequenceLengths(rebuild_mask=true),"
              "SimplifiedLayerNormToL2Norm",
          .preparing = {kRetargeting},
          .finishing = {kAngles, kFolding}};
}

Target qnn_htp_target() {
  return {.provider = "qnn-htp",
          .runtime_name = "QNNExecutionProvider",
          .device = "npu",
          .surgeons =
              "UnpackGroupQueryAttentionQKV,LowerForProvider,Rank4RMSNormToRank3,"
              "DecomposeOnnxRotaryEmbedding,TensorScatterToScatterND,DecomposeAttention",
          .raising = kNorms,
          .finishing = {kCleanUp, kAngles, kFolding}};
}

}  // namespace graft
