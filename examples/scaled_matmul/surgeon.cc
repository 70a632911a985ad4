#include <graft/apply.h>
#include <graft/surgeon.h>

using namespace graft;

static Surgeon fuse_scaled_matmul() {
  Pattern p;
  const Var a = p.value("a"), b = p.value("b"), k = p.constant("k");
  const Var product = p.op("MatMul", {a, b});
  const Var y = p.root("Mul", {product, k});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const std::optional<double> factor = m.scalar(k);
    if (!factor) return m.decline("wrong-constant", "{} must be one number", m.describe(k));
    GRAFT_TRY(m.prove_broadcasts_into(k, product));
    GRAFT_TRY(m.prove_dtype(a, {DType::float32}));
    GRAFT_TRY(m.prove_single_use(product));

    const Attribute alpha{"alpha", static_cast<float>(*factor)};
    return edit.replace(m[y], edit.op(ms("FusedMatMul"), {m[a], m[b]}, {alpha}));
  };
  return {.name = "FuseScaledMatMul",
          .summary = "Moves a constant factor into the MatMul before it.",
          .rules = {{std::move(p), rewrite}}};
}

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw UsageError("usage: fuse_scaled_matmul MODEL OUT");
    Registry registry = Registry::builtin();
    registry.add(fuse_scaled_matmul());

    ApplyOptions options;
    options.registry = &registry;
    options.surgeons = {{"FuseScaledMatMul"}};
    fmt::print("{}", to_json(graft::apply(argv[1], argv[2], options)));
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
