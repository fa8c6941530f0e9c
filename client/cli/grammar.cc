#include "client/cli/grammar.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "client/cli/file_words.h"
#include "client/formats/numbers.h"
#include "core/error.h"
#include "core/program.h"

namespace telemat::cli {
namespace {

constexpr const char* kFooter =
    R"(An operand or an output is a file, - or @name. With no -o the result is printed.
A file is .npy, .npz, safetensors, Matrix Market or text such as CSV, gzipped or not.
FILE:KEY picks one array of several. Each command has its own --help.

Examples:
  telemat add a.npy b.csv -o sum.csv
  telemat put weights model.safetensors:fc1.weight
  telemat matmul x.npy @weights -o @scores
  telemat reduce argmax @scores --axis 1
  telemat eval 'sum((a - b)**2, axis=1)' a=a.npy b=@weights)";

constexpr auto kExamples = std::to_array<std::pair<const char*, const char*>>({
    {"add",
     "  telemat add a.csv b.csv -o sum.csv\n"
     "  telemat add data.npz:x @bias --dtype float32 -o sum.npy.gz"},
    {"matmul",
     "  telemat matmul a.mtx b.npy -o c.npy --time\n"
     "  telemat matmul q.npy @table --transpose-b -o @scores"},
    {"reduce",
     "  telemat reduce mean iris.csv --columns 1-4 --axis 0\n"
     "  cat log.tsv | telemat reduce max - --header 2 --missing skip"},
    {"eval",
     "  telemat eval 'topk(q @ t.T, 10).indices' q=q.npy t=@table\n"
     "  telemat eval x x=table.csv -o table.npy"},
    {"put", "  telemat put weights model.safetensors:fc1.weight --durable"},
    {"get",
     "  telemat get weights -o weights.npz:w\n"
     "  telemat get scores --format csv"},
    {"status", "  telemat status --watch --interval 2s"},
    {"completion",
     "  source <(telemat completion bash)\n"
     "  telemat completion fish > ~/.config/fish/completions/telemat.fish"},
});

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

std::chrono::milliseconds parse_time(const char* flag, const std::string& text) {
  absl::Duration time;
  if (!absl::ParseDuration(text, &time) || time < absl::Milliseconds(1) ||
      time > absl::Hours(24 * 365)) {
    throw CLI::ValidationError(
        flag, quote(text) + " is not a time from 1ms to a year, such as 30s or 5m");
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

char parse_delimiter(const std::string& word) {
  const std::map<std::string, char> names{{"tab", '\t'},  {"\\t", '\t'},      {"space", ' '},
                                          {"comma", ','}, {"semicolon", ';'}, {"pipe", '|'}};
  if (const auto found = names.find(word); found != names.end()) return found->second;
  if (word.size() == 1 && std::string_view("\t ,;|:!&~^/=@*").find(word[0]) != std::string::npos) {
    return word[0];
  }
  throw CLI::ValidationError("--delimiter",
                             quote(word) + " is not tab, space, or a sign such as ;");
}

char parse_decimal(const std::string& word) {
  if (word == "." || word == "point") return '.';
  if (word == "," || word == "comma") return ',';
  throw CLI::ValidationError("--decimal", quote(word) + " is neither . nor ,");
}

std::string parse_missing(const std::string& word) {
  if (word == "skip" || formats::plain_number(word, {})) return word;
  throw CLI::ValidationError("--missing", quote(word) + " is neither a number, nan nor skip");
}

void add_reading(CLI::App& command, formats::ReadOptions& reading) {
  constexpr const char* kGroup = "Reading files";
  add_choice<DType>(command, "--dtype", reading.dtype, "Read files as this type")->group(kGroup);
  formats::TextOptions& text = reading.text;
  const auto add = [&](const char* name, const char* type, const char* help,
                       const std::function<void(const std::string&)>& take) {
    command.add_option_function<std::string>(name, take, help)->type_name(type)->group(kGroup);
  };
  add("--delimiter", "SIGN", "What divides the cells of text: , ; tab, space or another sign",
      [&text](const std::string& word) { text.delimiter = parse_delimiter(word); });
  add("--decimal", "MARK", "The decimal mark, . or , and thousands may then be set apart",
      [&text](const std::string& word) { text.decimal = parse_decimal(word); });
  add("--comment", "MARK", "What starts a line to be skipped, or none; by default # % and //",
      [&text](const std::string& word) { text.comment = word == "none" ? "" : word; });
  add("--header", "LINES", "How many lines come before the numbers; 0 for none",
      [&text](const std::string& word) {
        text.header_lines = formats::parse_all<std::size_t>(word);
        if (!text.header_lines) {
          throw CLI::ValidationError("--header", quote(word) + " is not a number of lines");
        }
      });
  add("--columns", "LIST", "The columns to read, from 1: such as 2-4,7 or 2- or price,weight",
      [&text](const std::string& word) { text.columns = absl::StrSplit(word, ','); });
  add("--missing", "VALUE", "For cells with no number: nan, a number, or skip to drop their rows",
      [&text](const std::string& word) { text.missing = parse_missing(word); });
}

void add_output(CLI::App& command, Invocation& arguments) {
  command.add_option_function<std::string>(
      "-o,--output", [&](const std::string& word) { arguments.output.word = word; },
      "Where the result goes: a file, - or @NAME");
  command
      .add_option("--format", arguments.output.format,
                  "By default the extension's, or else npy; csv2 has semicolons and decimal commas")
      ->check(CLI::IsMember(format_words()));
  add_naming(command, arguments.output.put);
  command.add_flag("--detach", arguments.output.detach,
                   "With -o @NAME: print the job's id, and do not wait for it");
}

CLI::App& add_binary(CLI::App& app, const char* name, const char* help, Invocation& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("A", arguments.a, "The left operand")->required();
  command.add_option("B", arguments.b, "The right operand")->required();
  add_output(command, arguments);
  add_reading(command, arguments.reading);
  return command;
}

void describe_options(CLI::App& app, Invocation& arguments) {
  app.footer(kFooter)->fallthrough()->require_subcommand(1);
  app.set_version_flag("--version", version());
  app.add_option("--server", arguments.server, "The server's HOST:PORT, or several with commas")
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
  app.add_option("--tls-server-name", arguments.tls.server_name,
                 "Use TLS, and expect this name on certificates, whatever the address")
      ->envname("TELEMAT_TLS_SERVER_NAME");
  app.add_flag("--time", arguments.timed, "Show on standard error how long each stage took");
  app.add_option("--priority", arguments.priority,
                 "Among this tenant's jobs, a higher one goes first; 0 by default")
      ->check(CLI::Range(-kHighestPriority, kHighestPriority));
  app.add_option_function<std::string>(
      "--timeout",
      [&](const std::string& text) { arguments.timeout = parse_time("--timeout", text); },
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
  add_reading(reduce, arguments.reading);

  CLI::App& eval = *app.add_subcommand("eval", "Compute a formula, written as for NumPy");
  eval.add_option("EXPRESSION", "Such as 'argmax(x @ w.T, axis=1)'")->required();
  eval.add_option("BINDINGS", arguments.eval.bindings, "NAME=OPERAND, for each name in it");
  eval.add_flag("--explain", arguments.eval.explain, "Show the kernels and memory; run nothing");
  add_output(eval, arguments);
  add_reading(eval, arguments.reading);

  CLI::App& put = *app.add_subcommand("put", "Store a tensor on the server under a name");
  put.add_option("NAME", arguments.name, "The name")->required();
  put.add_option("FILE", arguments.a, "The tensor")->required();
  add_naming(put, arguments.output.put);
  put.add_flag("--shard", arguments.output.put.shard,
               "Split it by rows across the server's devices");
  add_reading(put, arguments.reading);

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

  CLI::App& status = *app.add_subcommand("status", "Show the server and its devices");
  status.add_flag("--json", arguments.json, "As JSON; with --watch, one object a line");
  CLI::Option* watch = status.add_flag("--watch", arguments.status.watch, "Keep showing it");
  const auto set_interval = [&](const std::string& text) {
    arguments.status.interval = parse_time("--interval", text);
    if (arguments.status.interval < std::chrono::milliseconds{100} ||
        arguments.status.interval > std::chrono::hours{1}) {
      throw CLI::ValidationError("--interval", quote(text) + " is not from 100ms to 1h");
    }
  };
  status
      .add_option_function<std::string>("--interval", set_interval,
                                        "From 100ms to 1h; 1s by default")
      ->needs(watch);

  app.add_subcommand("completion", "Print a script that completes this command's words")
      ->add_option("SHELL", arguments.name, "The shell")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}))
      ->required();
}

}  // namespace

void describe(CLI::App& app, Invocation& arguments) {
  describe_options(app, arguments);
  describe_commands(app, arguments);
  for (const auto& [name, examples] : kExamples) {
    app.get_subcommand(name)->footer(std::string("Examples:\n") + examples);
  }
}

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

}  // namespace telemat::cli
