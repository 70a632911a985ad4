#include <algorithm>

#include "base/strings.h"
#include "ops/runtime_ops.h"
#include "package/checkpoint_configs.h"
#include "package/genai_config.h"
#include "package/genai_draft.h"
#include "package/genai_settings.h"
#include "package/genai_tokenizer.h"
#include "package/package_writer.h"
#include "pipeline/job.h"
#include "pipeline/passed_caches.h"
#include "pipeline/profiles.h"
#include "pipeline/profiles_retargeting.h"
#include "pipeline/step_runner.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> output_folders(const Plan& plan) {
  std::vector<fs::path> folders;
  for (const Plan::Output& output : plan.outputs)
    if (!output.path.empty()) folders.push_back(real_folder(output.path));
  return folders;
}

size_t count_of(const std::map<std::string, size_t>& operators, OpId op) {
  const auto found = operators.find(to_string(op));
  return found == operators.end() ? 0 : found->second;
}

void protect_checkpoint(const Capture& capture, const fs::path& output, const char* file) {
  if (fs::exists(output / file) && real_folder(output) == real_folder(capture.checkpoint))
    throw UsageError(
        text("{}: writing it would destroy a file of the checkpoint", (output / file).string()),
        text("choose another folder for the output, such as {}", (output / "onnx").string()));
}

class PackageJob final : public Job {
 public:
  PackageJob(const Plan& plan, const Plan::Output& output, const ApplyOptions& options,
             const WhileWaiting& while_waiting)
      : plan_(plan),
        output_(output),
        options_(options),
        folder_(output.path, while_waiting),
        package_(read_package()),
        writer_(package_, output.path, folder_, options.write.reuse_weights) {
    if (package_.files().contains(GenaiConfig::kFileName))
      genai_ = std::make_unique<GenaiConfig>(package_.root() / GenaiConfig::kFileName);
    if (plan.target)
      settings_ =
          output.genai.adjust(genai_settings_for(plan.target->provider, plan.target->device));
    decoder_ = package_.decoder(genai_ ? genai_->decoder_file() : "");
  }

  RunFiles files() const override {
    RunFiles files{{}, {staged_.begin(), staged_.end()}};
    const bool expects_copies = staged_.empty() && !output_.path.empty() && !writer_.is_in_place();
    for (const std::string& file : package_.files()) {
      files.read.push_back(package_.root() / file);
      if (expects_copies) files.written.push_back(output_.path / file);
    }
    if (!output_.path.empty()) files.written.push_back(folder_.destination());
    return files;
  }

  void rewrite(Report& report) override {
    StepRunner runner(plan_, options_);
    const std::map<const Component*, StepGroups> work = assign_work();
    const Component* described = decoder_to_describe(package_, report.warnings);
    const bool passes_caches =
        package_.is_encoder_decoder() || package_.decoder_variants().size() > 1;
    std::list<StepGroup> adjusted;
    for (const auto& [component, groups] : work) {
      std::unique_ptr<Model> model = runner.read(package_.root() / component->file, groups);
      StepGroups steps =
          passes_caches ? with_all_caches_converted(groups, *model, adjusted) : groups;
      if (genai_ && plan_.target && component == decoder_)
        if (auto first = steps_for_layout(*model, genai_->is_for("cuda"), *plan_.target, options_))
          steps.insert(steps.begin(), &adjusted.emplace_back(std::move(*first)));
      StepRunner::Result result = runner.run(*model, component->name, steps);
      if (component == described) {
        draft_config(*model, result.interface, result.report.warnings);
      } else if (genai_) {
        update_genai_config(*component, *model, result);
      }
      report.models.push_back(std::move(result.report));
      if (!result.changed && !asks_for_layout(groups)) continue;
      WriteOptions write = write_options(options_, groups, *model);
      if (plan_.capture && (plan_.export_request || std::ranges::none_of(groups, [](auto* group) {
                              return group->layout.has_value();
                            })))
        write.save_as_external_data = true;
      writer_.replace_model(*component, std::move(model), std::move(write));
    }
    runner.finish();
    if (described && !work.contains(described)) {
      const std::unique_ptr<Model> model = runner.read(package_.root() / described->file, {});
      draft_config(*model, InterfaceChanges(model->graph()), report.warnings);
    }
    finish_genai_config(report);
  }

  void write(Report& report) override {
    const WriteResult result = writer_.write();
    staged_ = result.files;
    add_written(result, report);
  }

  void publish(Report& report) override {
    std::ranges::move(writer_.publish(), std::back_inserter(report.warnings));
  }

 private:
  // The lock comes first, as the run that holds it may be replacing the input.
  Package read_package() {
    if (!options_.dry_run) folder_.lock();
    return Package(plan_.input, output_folders(plan_));
  }

  const GenaiSettings* settings() const { return settings_ ? &*settings_ : nullptr; }

  void finish_genai_config(Report& report) {
    const GenaiWishes& wishes = output_.genai;
    if (!genai_) return wishes.warn_of_missing_config(report.warnings);
    if (settings_) genai_->set_provider(*settings_);
    std::optional<std::string> config = genai_->changed_text();
    if (settings_ && wishes.has_demands())
      config = wishes.fulfil(
          config ? *config : File(package_.root() / GenaiConfig::kFileName).read_all(), *settings_);
    if (config) writer_.replace_text(GenaiConfig::kFileName, std::move(*config));
  }

  std::map<const Component*, StepGroups> assign_work() const {
    std::map<const Component*, StepGroups> work;
    for (const StepGroup& group : output_.groups)
      for (const Component* component : components_of(group)) work[component].push_back(&group);
    // Sizes are fixed and weights are bound in every component, whatever else is done to it.
    if (!options_.fixed_dims.empty() || plan_.capture)
      for (const Component& component : package_.components()) work.try_emplace(&component);
    return work;
  }

  bool is_in(Share share, const Component& component) const {
    const bool is_main = !decoder_ || &component == decoder_ || package_.is_encoder_decoder();
    if (share == Share::main) return is_main;
    return !is_main && (share == Share::others || component.name == "embedding");
  }

  std::set<const Component*> components_of(const StepGroup& group) const {
    std::set<const Component*> found;
    if (group.share != Share::all) {
      for (const Component& component : package_.components())
        if (is_in(group.share, component)) found.insert(&component);
      return found;
    }
    for (const std::string& name : group.components) {
      const Component* component = package_.find(name);
      if (!component && name == "decoder") component = decoder_;
      if (!component)
        throw UsageError(text("{} has no component {}", plan_.input.string(), quote(name)),
                         suggest(name, package_.names()));
      found.insert(component);
    }
    if (!found.empty()) return found;
    const bool names_decoder = genai_ && !genai_->decoder_file().empty();
    const std::vector<const Component*> variants = package_.decoder_variants();
    if (!group.decoder_only || package_.is_encoder_decoder()) {
      for (const Component& component : package_.components()) found.insert(&component);
    } else if (!decoder_ && !names_decoder && !variants.empty()) {
      found.insert(variants.begin(), variants.end());
    } else if (decoder_ || !group.steps.empty()) {
      found.insert(&decoder());
    }
    return found;
  }

  const Component& decoder() const {
    if (decoder_) return *decoder_;
    const std::string file = genai_ ? genai_->decoder_file() : "";
    if (!file.empty())
      throw Error(text("{}: {} names the decoder {}, which is not there", plan_.input.string(),
                       GenaiConfig::kFileName, quote(file)));
    throw Error(text("{}: a profile is for the decoder, and none of these is one: {}",
                     plan_.input.string(), join(package_.names())),
                "name the components to rewrite with --components");
  }

  bool asks_for_layout(const StepGroups& groups) const {
    return plan_.capture || options_.write.save_as_external_data ||
           std::ranges::any_of(groups, [](const StepGroup* group) {
             return group->layout && group->layout->save_as_external_data;
           });
  }

  void draft_config(const Model& decoder, const InterfaceChanges& changes,
                    std::vector<std::string>& warnings) {
    GenaiDraft draft = draft_genai_config(package_, *decoder_, decoder, changes);
    std::ranges::move(draft.warnings, std::back_inserter(warnings));
    genai_ = std::move(draft.config);
    if (!genai_) return;
    genai_->follow_caches(decoder, settings(), true);
    TokenizerRepair repair = repair_tokenizer(package_);
    std::ranges::move(repair.warnings, std::back_inserter(warnings));
    if (!repair.settings) return;
    if (plan_.capture)
      protect_checkpoint(*plan_.capture, output_.path, CheckpointConfigs::kTokenizerFile);
    writer_.replace_text(CheckpointConfigs::kTokenizerFile, std::move(*repair.settings));
  }

  void update_genai_config(const Component& component, const Model& model,
                           StepRunner::Result& result) {
    ModelReport& report = result.report;
    std::ranges::move(genai_->follow_interface(component.file, result.interface),
                      std::back_inserter(report.warnings));
    if (&component != decoder_ || (!result.changed && !plan_.target)) return;
    const bool has_profile = plan_.target && !plan_.target->surgeons.empty();
    const bool fused =
        count_of(report.operators_after, gqa::kOp) > count_of(report.operators_before, gqa::kOp);
    genai_->follow_caches(model, settings(), has_profile || fused);
    if (has_profile) genai_->follow_windows(model, *settings());
  }

  const Plan& plan_;
  const Plan::Output& output_;
  const ApplyOptions& options_;
  StagedFolder folder_;
  Package package_;
  PackageWriter writer_;
  std::vector<std::string> staged_;
  std::unique_ptr<GenaiConfig> genai_;
  /// Set if there is a target.
  std::optional<GenaiSettings> settings_;
  const Component* decoder_ = nullptr;
};

}  // namespace

std::unique_ptr<Job> package_job(const Plan& plan, const Plan::Output& output,
                                 const ApplyOptions& options, const WhileWaiting& while_waiting) {
  return std::make_unique<PackageJob>(plan, output, options, while_waiting);
}

}  // namespace graft
