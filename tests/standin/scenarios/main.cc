// standin-scenario NAME [bug]: small CUDA programs with which test_standin.py tries the stand-in.
#include <cstdio>

#include "scenarios/gpu.h"

int main(int argc, char** argv) {
  Scenarios scenarios = StreamScenarios();
  scenarios.merge(KernelScenarios());
  scenarios.merge(BlasScenarios());
  scenarios.merge(MachineScenarios());
  scenarios.merge(IpcScenarios());
  if (argc < 2 || !scenarios.contains(argv[1])) {
    std::fputs("usage: standin-scenario NAME [bug]\n", stderr);
    for (const auto& [name, run] : scenarios) std::fprintf(stderr, "  %s\n", name.c_str());
    return 2;
  }
  scenarios[argv[1]](argc > 2);
}
