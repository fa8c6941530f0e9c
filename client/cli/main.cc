#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "client/cli/eval_command.h"
#include "client/cli/expression_error.h"
#include "client/cli/operands.h"
#include "client/cli/progress_bar.h"
#include "core/error.h"
#include "telemat/client.h"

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

constexpr std::chrono::milliseconds kProgressDelay{300};

struct Arguments {
  std::string server = "127.0.0.1:50051";
  std::optional<std::uint32_t> device;
  std::string progress = "auto";
  std::string shared_memory = "auto";
  std::string a, b, name;
  std::optional<std::string> output;
  MatMulOptions product;
  ReduceOp op = ReduceOp::kSum;
  ReduceOptions reduction;
  EvalOptions eval;
  PutOptions put;
  bool json = false;
};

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

void add_output(CLI::App& command, Arguments& arguments) {
  command.add_option_function<std::string>(
      "-o,--output", [&](const std::string& word) { arguments.output = word; },
      "Where the result goes");
}

CLI::App& add_binary(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("A", arguments.a, "The left operand")->required();
  command.add_option("B", arguments.b, "The right operand")->required();
  add_output(command, arguments);
  return command;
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

void describe_commands(CLI::App& app, Arguments& arguments) {
  app.footer(kFooter)->fallthrough()->require_subcommand(1);
  app.set_version_flag("--version", version());
  app.add_option("--server", arguments.server, "The server's HOST:PORT")
      ->envname("TELEMAT_SERVER")
      ->capture_default_str();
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
  put.add_option_function<std::uint64_t>(
         "--if-generation", [&](std::uint64_t number) { arguments.put.if_generation = number; },
         "Only if the name is at this generation; 0 means absent")
      ->check(whole_number());
  put.add_flag("--shard", arguments.put.shard, "Split it by rows across the server's devices");

  CLI::App& get = *app.add_subcommand("get", "Fetch a named tensor");
  get.add_option("NAME", arguments.name, "The name")->required();
  add_output(get, arguments);

  app.add_subcommand("ls", "List names, with type, size, generation and devices")
      ->add_option("PREFIX", arguments.name, "Only names that start with this");
  app.add_subcommand("rm", "Delete a name")
      ->add_option("NAME", arguments.name, "The name")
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

std::string devices_of(const TensorInfo& info) {
  std::string text;
  for (const Shard& shard : info.shards)
    absl::StrAppend(&text, text.empty() ? "" : ",", shard.device);
  return text;
}

void run(const std::string& command, const Arguments& arguments) {
  const bool always = arguments.progress == "always";
  ProgressBar bar(std::cerr, always ? Duration::zero() : kProgressDelay);
  ClientOptions options{.use_shared_memory = arguments.shared_memory != "off",
                        .send_long_recordings = !arguments.eval.explain};
  if (always || (arguments.progress == "auto" && isatty(STDERR_FILENO) == 1)) {
    options.on_progress = [&](const Progress& progress) { bar.show(progress); };
  }
  Client client(arguments.server, std::move(options));
  // Neither should have to fit on one device on its way.
  const bool downloads = command == "get" && !arguments.output.value_or("").starts_with('@');
  if (arguments.device && !downloads && !arguments.put.shard)
    client = client.on_device(*arguments.device);
  Operands operands(client);
  // Where only a name can be meant, the @ may be left out.
  const std::string name = arguments.name.substr(arguments.name.starts_with('@') ? 1 : 0);
  if (command == "add" || command == "matmul") {
    const Tensor a = operands.read(arguments.a);
    const Tensor b = operands.read(arguments.b);
    operands.write(command == "add" ? a + b : matmul(a, b, arguments.product), arguments.output);
  } else if (command == "reduce") {
    operands.write(reduce(arguments.op, operands.read(arguments.a), arguments.reduction),
                   arguments.output);
  } else if (command == "eval") {
    run_eval(client, arguments.eval, arguments.output);
  } else if (command == "put") {
    client.put(name, operands.read(arguments.a), arguments.put);
  } else if (command == "get") {
    operands.write(client.named(name), arguments.output);
  } else if (command == "ls") {
    for (const TensorInfo& info : client.list(name)) {
      std::cout << info.name << '\t' << to_string(info.type) << '\t'
                << format_bytes(info.type.size_bytes()) << '\t' << info.generation << '\t'
                << devices_of(info) << '\n';
    }
  } else if (command == "rm") {
    client.remove(name);
  } else {
    const ServerStatus status = client.status();
    std::cout << (arguments.json ? to_json(status) + "\n" : to_string(status));
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
}

}  // namespace
}  // namespace telemat::cli

int main(int argc, char** argv) try {
  telemat::tune_process();
  std::ios::sync_with_stdio(false);
  CLI::App app("Computes with matrices on a telemat server.", "telemat");
  telemat::cli::Arguments arguments;
  telemat::cli::describe_commands(app, arguments);
  std::vector<const char*> words(argv, argv + argc);
  arguments.eval.expression = telemat::cli::take_expression(app, words);
  try {
    app.parse(argc, words.data());
  } catch (const CLI::ParseError& stop) {
    return app.exit(stop) == 0 ? 0 : 2;
  }
  telemat::cli::run(app.get_subcommands().front()->get_name(), arguments);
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
