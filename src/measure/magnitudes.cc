#include "measure/magnitudes.h"

#include "base/json.h"
#include "graft/walk.h"
#include "measure/stages.h"

namespace graft::measure {

std::unordered_map<const Value*, double> largest_magnitudes(Analysis& analysis,
                                                            const std::vector<std::string>& feeds,
                                                            const Progress& progress) {
  // All the values of a stage are in memory together.
  constexpr size_t kMostNodes = 48;
  Inputs floats;
  for (const Value* value : values_of(analysis.model().graph()))
    if (is_float(analysis.dtype(value)) && !value->uses().empty()) floats.push_back(value);
  const Stages stages(analysis, floats, kMostNodes);

  Worker worker("measuring on the feeds");
  worker.ask("take_feeds", {{"files", feeds}, {"inputs", describe_inputs(analysis.model())}},
             [&](double) { progress(0); });
  std::unordered_map<const Value*, double> largest;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const Inputs& wanted = stages.wanted_of(stage);
    const std::filesystem::path model = worker.store(*stages.model_of(stage));
    const double share = static_cast<double>(stage) / static_cast<double>(stages.size());
    const Json found = worker.ask("magnitudes",
                                  {{"model", model.string()},
                                   {"wanted", names_of(wanted)},
                                   {"handed_on", names_of(stages.handed_on_by(stage))},
                                   {"finished", names_of(stages.finished_by(stage))}},
                                  [&](double) { progress(share); });
    Worker::discard(model);
    for (size_t i = 0; i < wanted.size(); ++i) largest[wanted[i]] = found.at(i);
  }
  progress(1);
  return largest;
}

}  // namespace graft::measure
