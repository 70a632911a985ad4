#include <algorithm>

#include "base/strings.h"
#include "io/whole_file.h"
#include "ops/runtime_ops.h"
#include "package/genai_config.h"
#include "package/package.h"
#include "package/staged_folder.h"
#include "package/targets.h"
#include "pipeline/operation.h"
#include "pipeline/surgery.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> outputs_of(const Plan& plan) {
  std::vector<fs::path> outputs;
  for (const Job& job : plan.jobs)
    if (!job.output.empty()) outputs.push_back(real_folder(job.output));
  return outputs;
}

size_t count_of(const std::map<std::string, size_t>& operators, OpId op) {
  const auto found = operators.find(to_string(op));
  return found == operators.end() ? 0 : found->second;
}

class PackageOperation final : public Operation {
 public:
  PackageOperation(const Plan& plan, const Job& job, const ApplyOptions& options)
      : plan_(plan),
        job_(job),
        options_(options),
        package_(plan.input, outputs_of(plan)),
        in_place_(!job.output.empty() && real_folder(job.output) == real_folder(plan.input)) {
    check_output();
    if (package_.files().contains(std::string(GenaiConfig::kFileName)))
      genai_.emplace(package_.root() / GenaiConfig::kFileName);
    decoder_ = package_.decoder(genai_ ? genai_->decoder_file() : "");
  }

  void operate(Report& report) override {
    std::map<const Component*, std::vector<const Part*>> work;
    for (const Part& part : job_.parts)
      for (const Component* component : components_of(part)) work[component].push_back(&part);

    Surgery surgery(plan_, options_);
    // Sizes are fixed in every component, whatever else is done to it.
    if (!options_.fixed_dims.empty())
      for (const Component& component : package_.components()) work.try_emplace(&component);
    for (const auto& [component, parts] : work) {
      std::unique_ptr<Model> model = surgery.read(source_of(*component), parts);
      Surgery::Result result = surgery.run(*model, component->name, parts);
      if (genai_) update_genai_config(*component, *model, result);
      report.models.push_back(std::move(result.report));
      const bool has_layout =
          options_.write.save_as_external_data || std::ranges::any_of(parts, [](const Part* part) {
            return part->layout && part->layout->save_as_external_data;
          });
      if (result.changed || has_layout) {
        WriteOptions write = write_options(options_, parts, *model);
        rewritten_[component->file] = {std::move(model), std::move(write)};
      }
    }
    surgery.finish();
    if (genai_ && plan_.target) genai_->set_provider(*plan_.target);
  }

  void stage(Report& report) override {
    const std::string hidden = staged().path() / "";
    try {
      stage_files(report);
    } catch (const Error& error) {
      // The user knows a file by where it was to go.
      const std::string message = error.what();
      if (!message.starts_with(hidden)) throw;
      throw Error(fs::path(job_.output) / message.substr(hidden.size()), error.hint());
    }
  }

  void publish(Report& report) override {
    // The data of the models that are replaced goes with them.
    const fs::path& destination = staged().destination();
    std::set<std::string> replaced;
    for (const std::string& file : written_)
      if (is_model_file(file) && fs::exists(destination / file)) replaced.insert(file);
    std::set<std::string> obsolete = data_only_of(destination, replaced);
    std::erase_if(obsolete, [&](const std::string& file) {
      return carried_.contains(file) || (!in_place_ && is_of_input(destination / file));
    });
    staged().publish(obsolete);
    for (const std::string& file : written_)
      report.files_written.push_back(fs::path(job_.output) / file);
  }

 private:
  struct Rewritten {
    std::unique_ptr<Model> model;
    WriteOptions write;
  };

  void check_output() const {
    if (job_.output.empty()) return;
    if (fs::exists(job_.output) ? !fs::is_directory(job_.output) : is_model_file(job_.output))
      throw UsageError(text("{}: the output of a package must be a folder", job_.output),
                       "to rewrite one model alone, give its file as MODEL");
    if (options_.write.reuse_weights && !in_place_)
      throw UsageError("--reuse_weights needs a package to be rewritten in place",
                       "a package must hold its own weights; leave the flag out");
  }

  const Component& decoder() const {
    if (decoder_) return *decoder_;
    const std::string file = genai_ ? genai_->decoder_file() : "";
    if (!file.empty())
      throw Error(text("{}: {} names the decoder {}, which is not there", plan_.input,
                       GenaiConfig::kFileName, quote(file)));
    throw Error(text("{}: a profile is for the decoder, and none of these is one: {}", plan_.input,
                     join(package_.names())),
                "name the components to rewrite with --components");
  }

  std::set<const Component*> components_of(const Part& part) const {
    std::set<const Component*> found;
    for (const std::string& name : part.components) {
      const Component* component = package_.find(name);
      if (!component && name == "decoder") component = decoder_;
      if (!component)
        throw UsageError(text("{} has no component {}", plan_.input, quote(name)),
                         suggest(name, package_.names()));
      found.insert(component);
    }
    if (!found.empty()) return found;
    if (!part.decoder_only) {
      for (const Component& component : package_.components()) found.insert(&component);
    } else if (decoder_ || !part.steps.empty()) {
      found.insert(&decoder());
    }
    return found;
  }

  StagedFolder& staged() { return staged_ ? *staged_ : staged_.emplace(job_.output); }

  // Weights are reused only by a model that is written beside them, so it is read through links
  // in the staged folder.
  fs::path source_of(const Component& component) {
    const fs::path source = package_.root() / component.file;
    if (!options_.write.reuse_weights || options_.dry_run) return source;
    std::set<std::string> files = data_of(package_.root(), component.file);
    files.insert(component.file);
    for (const std::string& file : files) {
      const fs::path link = staged().path() / file;
      fs::create_directories(link.parent_path());
      if (links_.insert(link).second) fs::create_symlink(staged().destination() / file, link);
    }
    return staged().path() / component.file;
  }

  void update_genai_config(const Component& component, const Model& model,
                           Surgery::Result& result) {
    ModelReport& report = result.report;
    std::ranges::move(genai_->follow_interface(component.file, result.interface),
                      std::back_inserter(report.warnings));
    if (&component != decoder_ || (!result.changed && !plan_.target)) return;
    const bool has_profile = plan_.target && !plan_.target->surgeons.empty();
    const bool fused =
        count_of(report.operators_after, gqa::kOp) > count_of(report.operators_before, gqa::kOp);
    genai_->follow_caches(model, plan_.target, has_profile || fused);
  }

  void stage_files(Report& report) {
    std::set<std::string> models;
    for (const auto& [file, rewritten] : rewritten_) models.insert(file);
    carried_ = package_.files();
    for (const std::string& file : models) carried_.erase(file);
    if (!options_.write.reuse_weights)
      for (const std::string& file : data_only_of(package_.root(), models)) carried_.erase(file);

    for (const auto& [file, rewritten] : rewritten_) stage_model(file, rewritten, report);
    for (const fs::path& link : links_)
      if (fs::is_symlink(link)) fs::remove(link);
    if (const auto config = genai_ ? genai_->changed_text() : std::nullopt) {
      write_file(staged().path() / GenaiConfig::kFileName, *config);
      carried_.erase(std::string(GenaiConfig::kFileName));
      written_.emplace(GenaiConfig::kFileName);
    }
    if (!in_place_)
      for (const std::string& file : carried_) carry(file);
    protect_input();
    for (const std::string& file : written_)
      report.bytes_written += fs::file_size(staged().path() / file);
  }

  bool is_taken(const std::string& file) const {
    return carried_.contains(file) || written_.contains(file);
  }

  void stage_model(const std::string& file, const Rewritten& rewritten, Report& report) {
    WriteOptions write = rewritten.write;
    // The usual name is taken if another model shares the old data file.
    if (write.external_data_name.empty() && !write.reuse_weights) {
      std::string name = file + ".data";
      for (int n = 1; is_taken(name); ++n) name = text("{}.{}.data", file, n);
      write.external_data_name = fs::path(name).filename();
    }
    WriteResult result = write_model(*rewritten.model, staged().path() / file, write);
    for (const fs::path path : result.files) {
      const std::string name = path.lexically_normal().lexically_relative(staged().path());
      if (fs::is_symlink(path)) continue;
      if (is_taken(name))
        throw Error(
            text("the weights of {} would go to {}, which the package already has", file, name),
            "choose another external_data_name");
      written_.insert(name);
    }
    std::ranges::move(result.warnings, std::back_inserter(report.warnings));
  }

  void carry(const std::string& file) {
    const fs::path path = staged().path() / file;
    fs::create_directories(path.parent_path());
    copy_file(package_.root() / file, path, false);
    written_.insert(file);
  }

  bool is_of_input(const fs::path& path) {
    if (input_files_.empty())
      for (const std::string& file : package_.files())
        input_files_.insert(fs::canonical(package_.root() / file));
    return input_files_.contains(path);
  }

  // The input may lie in the output's folder, or be made of links into it.
  void protect_input() {
    if (in_place_) return;
    for (const std::string& file : written_)
      if (const fs::path path = staged().destination() / file; is_of_input(path))
        throw Error(text("{}: writing it would destroy a file of the input", path.string()),
                    "choose another folder for the output");
  }

  const Plan& plan_;
  const Job& job_;
  const ApplyOptions& options_;
  Package package_;
  bool in_place_;
  std::optional<GenaiConfig> genai_;
  const Component* decoder_ = nullptr;
  std::map<std::string, Rewritten> rewritten_;
  std::optional<StagedFolder> staged_;
  /// The files that come across as they are, and those that are staged.
  std::set<std::string> carried_;
  std::set<std::string> written_;
  std::set<fs::path> links_;
  std::set<fs::path> input_files_;
};

}  // namespace

std::unique_ptr<Operation> operation_on_package(const Plan& plan, const Job& job,
                                                const ApplyOptions& options) {
  return std::make_unique<PackageOperation>(plan, job, options);
}

}  // namespace graft
