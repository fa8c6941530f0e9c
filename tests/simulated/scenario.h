// One seeded life of a simulated node: random links, uploads, jobs, releases and failures.
#pragma once

#include <map>
#include <string>

#include "tests/support/random_programs.h"
#include "tests/support/rig.h"

namespace telemat::testing {

class Scenario {
 public:
  /// How often each thing of interest has happened.
  using Tally = std::map<std::string, std::size_t>;

  Scenario(std::uint64_t seed, Tally& tally);

  /// Gives all that went wrong.
  std::vector<std::string> play();

 private:
  struct Known {
    Plain expected;
    Held held;
  };
  struct Sent {
    std::vector<Plain> expected;  ///< By output.
    const Answer* answer;
    bool checked = false;
  };

  Simulation::Options choose_node();
  void inject_failure();
  void start_upload();
  void send_a_piece();
  void submit_job();
  void check_answers();
  void check_failure(const Status& status);
  void check_tensors();
  void check_all_is_back();
  void expect(bool holds, const std::string& otherwise);

  ProgramMaker maker_;
  Tally& tally_;
  bool tight_ = maker_.one_in(3);
  bool failing_ = maker_.one_in(5);
  Simulation::Options node_ = choose_node();
  Rig rig_;
  std::vector<Known> tensors_;
  std::vector<std::function<void()>> unsent_;
  std::vector<Sent> jobs_;
  std::vector<std::string> faults_;
};

}  // namespace telemat::testing
