#pragma once

#include "pipeline/stage.h"

// What every profile starts with.
namespace graft {

inline constexpr Stage kCleanUp = {
    "clean-up",
    "SequenceToSplit,RemoveNoOps,FoldConstants,SimplifyShapes,SizeTailSlices,"
    "EliminateCommonSubexpressions,RemoveNoOps",
    true};

}  // namespace graft
