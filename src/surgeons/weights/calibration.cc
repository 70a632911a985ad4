#include "surgeons/weights/calibration.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/json.h"
#include "measure/stages.h"
#include "surgeons/weights/compensated_weights.h"

namespace graft::weights {
namespace {

Json stage_arguments(const measure::Stages& stages, size_t stage,
                     const std::filesystem::path& model) {
  return {{"model", model.string()},
          {"handed_on", measure::names_of(stages.handed_on_by(stage))},
          {"finished", measure::names_of(stages.finished_by(stage))}};
}

}  // namespace

Calibration::Calibration(Rewriter& rewriter, const Settings& settings,
                         const std::vector<Weight>& weights, Model& stand_in)
    : rewriter_(rewriter), weights_(weights), worker_("calibration") {
  const Model& model = rewriter.model();
  measure::widen_floats(stand_in);
  const std::filesystem::path stored = worker_.store(stand_in);
  const Json answer =
      worker_.ask("take_samples",
                  {{"model", stored.string()},
                   {"original", model.file ? model.file->path().string() : ""},
                   {"data", settings.calibration_data},
                   {"tokens", settings.calibration_tokens},
                   {"inputs", measure::describe_inputs(model)}},
                  progress_of(settings.calibration_data.empty() ? "writing text to calibrate on"
                                                                : "reading the calibration data"));
  measure::Worker::discard(stored);
  const Json& logits = answer.at("logits");
  for (const Value* output : model.graph().sink().inputs())
    if (logits.is_null() ? is_float(rewriter.analysis().dtype(output)) : logits == output->name)
      scored_.push_back(output);
}

measure::Progress Calibration::progress_of(std::string_view task, double from, double to) {
  return [=, this](double share) { rewriter_.report_progress(task, from + share * (to - from)); };
}

std::vector<std::vector<Rounded>> Calibration::round(
    const std::vector<std::vector<BlockFormat>>& formats) {
  constexpr std::string_view kTask = "calibrating";
  CompensatedWeights results(weights_, formats, worker_.new_path());
  const measure::Stages stages(rewriter_.analysis(), results.inputs());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const double start = stages.share_before(stage), end = stages.share_before(stage + 1);
    const double middle = start + (end - start) * 2 / 3;
    const Inputs& wanted = stages.wanted_of(stage);
    std::vector<std::string> files(wanted.size());
    for (std::string& file : files) file = worker_.new_path().string();
    const std::filesystem::path model = worker_.store(*stages.model_of(stage));
    Json arguments = stage_arguments(stages, stage, model);
    arguments.update({{"wanted", measure::names_of(wanted)}, {"files", files}});
    const Json samples = worker_.ask("covariances", arguments, progress_of(kTask, start, middle));
    measure::Worker::discard(model);
    for (size_t i = 0; i < wanted.size(); ++i)
      results.take(wanted[i], {files[i], samples.at(i).get<int64_t>()},
                   [&] { rewriter_.report_progress(kTask, middle); });
  }
  rewriter_.report_progress(kTask, 1);
  return results.finish();
}

bool Calibration::can_probe(const Weight& weight) {
  return std::ranges::any_of(weight.readers, &Reader::is_in_main_graph);
}

std::vector<double> Calibration::losses_with(const std::vector<const BlockMatrix*>& matrices) {
  constexpr std::string_view kTask = "measuring which weights matter";
  if (scored_.empty())
    throw Error("the model has no float output on which to measure what a format loses",
                "leave out --max_size");
  const measure::Stages stages(rewriter_.analysis(), scored_);
  // Each probe goes through all the stages from its weight's on, so the later ones take longer.
  const auto share_before = [&](size_t stage) { return std::pow(stages.share_before(stage), 2); };
  std::vector<double> losses(weights_.size());
  std::vector<bool> has_begun(weights_.size());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    measure::Stages::Values replaceable;
    std::deque<Temporary> files;
    Json changes = Json::array();
    for (size_t i = 0; i < weights_.size(); ++i) {
      Json replaced = Json::array();
      for (const Reader& reader : weights_[i].readers) {
        if (!stages.runs(stage, *reader.node) || !replaceable.insert(reader.operand).second)
          continue;
        const Tensor rows = matrices[i]->numbers();
        const Tensor numbers = reader.is_transposed ? rows.transposed({1, 0}) : rows;
        replaced.push_back({{"name", reader.operand->name},
                            {"file", files.emplace_back(worker_.store(numbers)).path().string()},
                            {"shape", numbers.shape()}});
        has_begun[i] = true;
      }
      changes.push_back(has_begun[i] ? replaced : Json());
    }
    const std::filesystem::path model = worker_.store(*stages.model_of(stage, replaceable));
    Json arguments = stage_arguments(stages, stage, model);
    arguments.update(
        {{"changes", changes}, {"scored", measure::names_of(stages.wanted_of(stage))}});
    const Json found = worker_.ask(
        "probe", arguments, progress_of(kTask, share_before(stage), share_before(stage + 1)));
    measure::Worker::discard(model);
    for (size_t i = 0; i < losses.size(); ++i) losses[i] += found.at(i).get<double>();
  }
  rewriter_.report_progress(kTask, 1);
  return losses;
}

}  // namespace graft::weights
