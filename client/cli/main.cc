#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/expression_error.h"
#include "core/error.h"
#include "core/program.h"

namespace telemat::cli {
namespace {

constexpr const char* kFooter =
    R"(An operand or an output is a .npy file, - or @name. With no -o the result is printed.

Examples:
  telemat add a.npy b.npy -o sum.npy
  telemat put weights w.npy
  telemat matmul x.npy @weights -o @scores
  telemat reduce argmax @scores --axis 1
  telemat eval 'sum((a - b)**2, axis=1)' a=a.npy b=@weights)";

/// Adds an option whose value is the name of an enumerator.
template <class Enum, class To>
CLI::Option* add_choice(CLI::App& command, const std::string& name, To& to, const char* help) {
  std::map<std::string, Enum> choices;
  for (int i = 1; !name_of(static_cast<Enum>(i)).empty(); ++i) {
    choices.emplace(name_of(static_cast<Enum>(i)), static_cast<Enum>(i));
  }
  return command
      .add_option_function<std::string>(
          name, [&to, choices](const std::string& word) { to = choices.at(word); }, help)
      ->check(CLI::IsMember(choices));
}

/// CLI11 would wrap a negative number round, so the digits are checked first.
const CLI::Validator& whole_number() {
  static const CLI::Validator validator(
      [](const std::string& text) {
        const bool digits = text.find_first_not_of("0123456789") == std::string::npos;
        return digits ? std::string() : quote(text) + " is not a whole number";
      },
      "");
  return validator;
}

std::chrono::milliseconds parse_timeout(const std::string& text) {
  absl::Duration time;
  if (!absl::ParseDuration(text, &time) || time < absl::Milliseconds(1) ||
      time > absl::Hours(24 * 365)) {
    throw CLI::ValidationError(
        "--timeout", quote(text) + " is not a time from 1ms to a year, such as 30s or 5m");
  }
  return absl::ToChronoMilliseconds(time);
}

void add_condition(CLI::App& command, PutOptions& put, const char* help) {
  command
      .add_option_function<std::uint64_t>(
          "--if-generation", [&put](std::uint64_t number) { put.if_generation = number; }, help)
      ->check(whole_number());
}

void add_naming(CLI::App& command, PutOptions& put) {
  add_condition(command, put, "Write the name only if it is at this generation; 0 means absent");
  command.add_flag("--durable", put.durable, "Keep the name across restarts of the server");
}

void add_output(CLI::App& command, Invocation& arguments) {
  command.add_option_function<std::string>(
      "-o,--output", [&](const std::string& word) { arguments.output.word = word; },
      "Where the result goes");
  add_naming(command, arguments.output.put);
  command.add_flag("--detach", arguments.output.detach,
                   "With -o @NAME: print the job's id, and do not wait for it");
}

CLI::App& add_binary(CLI::App& app, const char* name, const char* help, Invocation& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("A", arguments.a, "The left operand")->required();
  command.add_option("B", arguments.b, "The right operand")->required();
  add_output(command, arguments);
  return command;
}

void describe_options(CLI::App& app, Invocation& arguments) {
  app.footer(kFooter)->fallthrough()->require_subcommand(1);
  app.set_version_flag("--version", version());
  app.add_option("--server", arguments.server, "The server's HOST:PORT")
      ->envname("TELEMAT_SERVER")
      ->capture_default_str();
  app.add_option_function<std::string>(
      "--token-file", [&](const std::string& path) { arguments.token_file = path; },
      "A file that holds the token; otherwise TELEMAT_TOKEN is the token");
  // As an unknown option, its value would be repeated in the complaint.
  app.add_option_function<std::string>(
         "--token",
         [](const std::string& /*token*/) {
           throw CLI::ValidationError(
               "--token",
               "other users can read a command's words; use --token-file or TELEMAT_TOKEN");
         })
      ->group("");
  app.add_flag("--tls", arguments.use_tls, "Use TLS, and trust the system's authorities")
      ->envname("TELEMAT_TLS");
  app.add_option("--tls-ca", arguments.tls.ca_file,
                 "Use TLS, and trust the authorities in this file")
      ->envname("TELEMAT_TLS_CA");
  app.add_option("--tls-cert", arguments.tls.cert_file, "Use TLS, and show this certificate")
      ->envname("TELEMAT_TLS_CERT");
  app.add_option("--tls-key", arguments.tls.key_file, "That certificate's key")
      ->envname("TELEMAT_TLS_KEY");
  app.add_option("--priority", arguments.priority,
                 "Among this tenant's jobs, a higher one goes first; 0 by default")
      ->check(CLI::Range(-kHighestPriority, kHighestPriority));
  app.add_option_function<std::string>(
      "--timeout", [&](const std::string& text) { arguments.timeout = parse_timeout(text); },
      "Give a job or a call up after this long, such as 30s");
  app.add_option_function<std::uint32_t>(
         "--device", [&](std::uint32_t index) { arguments.device = index; },
         "Work on this device of the server; by default it chooses")
      ->check(whole_number());
  app.add_option("--progress", arguments.progress,
                 "Show transfers as a bar; auto is long ones, on a terminal")
      ->check(CLI::IsMember({"auto", "always", "never"}))
      ->capture_default_str();
  app.add_option("--shared-memory", arguments.shared_memory,
                 "Share memory with a server on this host")
      ->envname("TELEMAT_SHARED_MEMORY")
      ->check(CLI::IsMember({"auto", "off"}))
      ->capture_default_str();
}

void describe_commands(CLI::App& app, Invocation& arguments) {
  add_binary(app, "add", "Add two tensors, with broadcasting", arguments);

  CLI::App& matmul = *add_binary(app, "matmul", "Take a matrix product", arguments).alias("mul");
  matmul.add_flag("--transpose-a", arguments.product.transpose_a, "Transpose A first");
  matmul.add_flag("--transpose-b", arguments.product.transpose_b, "Transpose B first");
  add_choice<DType>(matmul, "--out-dtype", arguments.product.out_dtype, "A wider result");
  add_choice<Precision>(matmul, "--precision", arguments.product.precision, "For float32");

  CLI::App& reduce = *app.add_subcommand("reduce", "Reduce a tensor over some or all axes");
  add_choice<ReduceOp>(reduce, "OP", arguments.op, "What to compute")->required();
  reduce.add_option("A", arguments.a, "The operand")->required();
  reduce.add_option("--axis", arguments.reduction.axes, "An axis to reduce; all by default")
      ->allow_extra_args(false);
  reduce.add_flag("--keepdims", arguments.reduction.keepdims, "Keep reduced axes, with length 1");
  reduce.add_option("--ddof", arguments.reduction.ddof, "For var and std: divide by n - ddof")
      ->check(whole_number());
  add_output(reduce, arguments);

  CLI::App& eval = *app.add_subcommand("eval", "Compute a formula, written as for NumPy");
  eval.add_option("EXPRESSION", "Such as 'argmax(x @ w.T, axis=1)'")->required();
  eval.add_option("BINDINGS", arguments.eval.bindings, "NAME=OPERAND, for each name in it");
  eval.add_flag("--explain", arguments.eval.explain, "Show the kernels and memory; run nothing");
  add_output(eval, arguments);

  CLI::App& put = *app.add_subcommand("put", "Store a tensor on the server under a name");
  put.add_option("NAME", arguments.name, "The name")->required();
  put.add_option("FILE", arguments.a, "The tensor")->required();
  add_naming(put, arguments.output.put);
  put.add_flag("--shard", arguments.output.put.shard,
               "Split it by rows across the server's devices");

  CLI::App& get = *app.add_subcommand("get", "Fetch a named tensor");
  get.add_option("NAME", arguments.name, "The name")->required();
  add_output(get, arguments);

  CLI::App& ls = *app.add_subcommand("ls", "List names, with type, size, generation and devices");
  ls.add_option("PREFIX", arguments.name, "Only names that start with this");
  ls.add_option("--tenant", arguments.tenant, "Another tenant's names; for admins");

  CLI::App& rm = *app.add_subcommand("rm", "Delete a name");
  rm.add_option("NAME", arguments.name, "The name")->required();
  add_condition(rm, arguments.output.put, "Only if it is at this generation");

  CLI::App& jobs = *app.add_subcommand("jobs", "List unfinished jobs, and recently detached ones");
  jobs.add_flag("--all", arguments.all, "Every tenant's; for admins");
  jobs.add_flag("--json", arguments.json, "As JSON");

  CLI::App& cancel = *app.add_subcommand("cancel", "Cancel a job");
  cancel.add_option("ID", arguments.name, "The job")->required();
  cancel.add_option("--tenant", arguments.tenant, "Another tenant's job; for admins");

  app.add_subcommand("wait", "Wait for a job, and fail if it does")
      ->add_option("ID", arguments.name, "The job")
      ->required();
  app.add_subcommand("status", "Show the server and its devices")
      ->add_flag("--json", arguments.json, "As JSON");
}

/// CLI11 would take "-x + 1" for an option, so eval's expression is swapped for a plain word.
std::string take_expression(CLI::App& app, std::span<const char*> words) {
  const CLI::App* command = &app;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string word = words[i];
    const std::string name = word.substr(0, word.find('='));
    const CLI::Option* option = command->get_option_no_throw(name);
    if (!option) option = app.get_option_no_throw(name);
    const bool long_option = name.starts_with("--") && name.size() > 3 &&
                             name.find_first_not_of("-abcdefghijklmnopqrstuvwxyz") == name.npos;
    if (option && option->nonpositional() && (long_option || word.size() == 2)) {
      if (word == name) i += option->get_items_expected_min();
    } else if (command == &app) {
      if (word != "eval") break;
      command = app.get_subcommand(word);
    } else if (word == "--" ? ++i < words.size() : !long_option) {
      return std::exchange(words[i], "expression");
    }
  }
  return "";
}

}  // namespace
}  // namespace telemat::cli

int main(int argc, char** argv) try {
  telemat::tune_process();
  std::ios::sync_with_stdio(false);
  CLI::App app("Computes with matrices on a telemat server.", "telemat");
  telemat::cli::Invocation arguments;
  telemat::cli::describe_options(app, arguments);
  telemat::cli::describe_commands(app, arguments);
  std::vector<const char*> words(argv, argv + argc);
  arguments.eval.expression = telemat::cli::take_expression(app, words);
  try {
    app.parse(argc, words.data());
  } catch (const CLI::ParseError& stop) {
    return app.exit(stop) == 0 ? 0 : 2;
  }
  arguments.command = app.get_subcommands().front()->get_name();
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
