#include "graft/surgeon.h"

namespace graft {
namespace surgeons {

Surgeon fuse_rotary_embedding();
Surgeon fuse_attention();
Surgeon attention_to_group_query_attention();
Surgeon pack_qkv_for_group_query_attention();
Surgeon fuse_skip_layer_normalization();
Surgeon fuse_skip_rms_normalization();
Surgeon fuse_bias_skip_layer_normalization();
Surgeon remove_dead_code();

void add_raising(Registry& registry);
void add_lowerings(Registry& registry);
void add_generative(Registry& registry);
void add_general(Registry& registry);

}  // namespace surgeons

const Registry& Registry::builtin() {
  static const Registry registry = [] {
    using namespace surgeons;
    Registry all;
    for (const auto factory : {
             fuse_rotary_embedding,
             fuse_attention,
             attention_to_group_query_attention,
             pack_qkv_for_group_query_attention,
             fuse_skip_layer_normalization,
             fuse_skip_rms_normalization,
             fuse_bias_skip_layer_normalization,
             remove_dead_code,
         })
      all.add(factory());
    add_raising(all);
    add_lowerings(all);
    add_generative(all);
    add_general(all);
    return all;
  }();
  return registry;
}

}  // namespace graft
