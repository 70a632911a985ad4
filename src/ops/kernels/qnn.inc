R"(
# What the qnn profile has on the NPU, beyond qnn-htp.inc.
)"
