#pragma once

#include <functional>
#include <vector>

#include "graft/surgeon.h"

// A change of opset alters what many nodes mean at once, which an `Edit` cannot, so the engine
// commits it in a way of its own.
namespace graft {

/// The oldest opset in which graft knows what the operators mean.
inline constexpr int64_t kOldestKnownOpset = 7;

/// The nodes of the default domain, in the model and its functions, that are under this opset.
std::vector<const Node*> nodes_under_opset(const Model& model, int64_t opset);

/// Gives the model and the functions that import the opset `from` the opset `to`. It then calls
/// `respell` for each node whose operator is defined otherwise there, in order. The facts of such a
/// node's outputs are those of its old meaning, and what an edit stages is held to the new opset.
/// No observer sees these edits, as the two sides of one fit into no single model.
void change_opset(Rewriter& rewriter, int64_t from, int64_t to,
                  const std::function<void(Rewriter&, const Node&)>& respell);

/// Has `work` make its edits without regard to the provider's kernels, which would be judged at an
/// opset that the model is about to leave. No observer sees these edits either.
void run_for_no_provider(Rewriter& rewriter, const std::function<void(Rewriter&)>& work);

/// Gives a node that an edit has spliced in the name and the annotations of the one that it
/// replaces, as the engine does for other staged nodes.
void make_heir(const Node& staged, const Node& replaced);

/// Takes a model from before IR version 4 to that version, with its constants still constant.
void leave_early_ir(Rewriter& rewriter);

/// Imports `opset` if the model has no standard operators, and gives it the IR version that
/// came with `opset`. A version that its contents need is kept, and with `only_raise` any newer
/// one.
void settle_versions(Rewriter& rewriter, int64_t opset, bool only_raise);

}  // namespace graft
