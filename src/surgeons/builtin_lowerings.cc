#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon clip_to_min_max();
Surgeon rank4_rms_norm_to_rank3();
Surgeon decompose_onnx_rotary_embedding();
Surgeon tensor_scatter_to_scatter_nd();
Surgeon decompose_attention();
Surgeon static_empty_kv();
Surgeon simplified_layer_norm_to_l2_norm();
Surgeon decompose_quick_gelu();
Surgeon decompose_rotary_embedding();
Surgeon simplified_layer_norm_to_rms_norm();
Surgeon lower_runtime_operators();
Surgeon inline_model_local_functions();

void add_lowerings(Registry& registry) {
  for (const auto factory : {
           clip_to_min_max,
           rank4_rms_norm_to_rank3,
           decompose_onnx_rotary_embedding,
           tensor_scatter_to_scatter_nd,
           decompose_attention,
           static_empty_kv,
           simplified_layer_norm_to_l2_norm,
           decompose_quick_gelu,
           decompose_rotary_embedding,
           simplified_layer_norm_to_rms_norm,
           lower_runtime_operators,
           inline_model_local_functions,
       })
    registry.add(factory());
}

}  // namespace graft::surgeons
