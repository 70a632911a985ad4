#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon fuse_gelu();
Surgeon fuse_bias_gelu();
Surgeon fuse_layer_normalization();
Surgeon fuse_rms_normalization();
Surgeon remove_no_ops();
Surgeon fold_constants();
Surgeon simplify_shapes();
Surgeon eliminate_common_subexpressions();
Surgeon deduplicate_initializers();

void add_raising(Registry& registry) {
  for (const auto factory : {
           fuse_gelu,
           fuse_bias_gelu,
           fuse_layer_normalization,
           fuse_rms_normalization,
           remove_no_ops,
           fold_constants,
           simplify_shapes,
           eliminate_common_subexpressions,
           deduplicate_initializers,
       })
    registry.add(factory());
}

}  // namespace graft::surgeons
