#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "client/cli/completion.h"
#include "client/cli/expression_error.h"
#include "client/cli/grammar.h"

namespace {

/// Reading a mapped page that its file no longer has raises SIGBUS.
void report_lost_page(int /*signal*/) {
  constexpr std::string_view kMessage = "telemat: a file was cut short while it was being read\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(1);
}

}  // namespace

int main(int argc, char** argv) try {
  telemat::tune_process();
  std::ios::sync_with_stdio(false);
  CLI::App app("Computes with matrices on a telemat server.", "telemat");
  telemat::cli::Invocation arguments;
  telemat::cli::describe(app, arguments);
  std::vector<const char*> words(argv, argv + argc);
  if (argc > 1 && words[1] == telemat::cli::kCompleteWord) {
    for (const std::string& word : telemat::cli::completions(app, std::span(words).subspan(2))) {
      std::cout << word << '\n';
    }
    return 0;
  }
  arguments.eval.expression = telemat::cli::take_expression(app, words);
  try {
    app.parse(argc, words.data());
  } catch (const CLI::ParseError& stop) {
    return app.exit(stop) == 0 ? 0 : 2;
  }
  arguments.command = app.get_subcommands().front()->get_name();
  if (arguments.command == "completion") {
    std::cout << telemat::cli::completion_script(arguments.name);
    return 0;
  }
  std::ignore = std::signal(SIGBUS, report_lost_page);
  // A write past the limit on a file's size then fails, as on a full disk.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  telemat::cli::run(arguments);
  return 0;
} catch (const std::bad_alloc&) {
  std::cerr << "telemat: this machine has too little memory for the tensor\n";
  return 1;
} catch (const telemat::cli::UsageError& failure) {
  std::cerr << "telemat: " << failure.what() << '\n';
  return 2;
} catch (const std::exception& failure) {
  std::cerr << "telemat: " << failure.what() << '\n';
  return 1;
}
