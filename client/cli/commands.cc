#include "client/cli/commands.h"

#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "client/cli/expression_error.h"
#include "client/cli/interruption.h"
#include "client/cli/job_commands.h"
#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

constexpr std::chrono::milliseconds kProgressDelay{300};

std::string token_of(const Invocation& given) {
  if (!given.token_file) {
    const char* const token = std::getenv("TELEMAT_TOKEN");  // NOLINT(concurrency-mt-unsafe)
    return token != nullptr ? std::string(absl::StripAsciiWhitespace(token)) : "";
  }
  // The path stays out of these messages, since it may be the token, given by mistake.
  try {
    std::string token(formats::Bytes::of_file(*given.token_file).text());
    absl::StripAsciiWhitespace(&token);
    if (token.empty()) throw std::runtime_error("the file given as --token-file is empty");
    return token;
  } catch (const std::system_error& failure) {
    throw std::runtime_error("cannot read the file given as --token-file: " +
                             failure.code().message());
  }
}

ClientOptions options_of(const Invocation& given) {
  ClientOptions options{.token = token_of(given),
                        .use_shared_memory = given.shared_memory != "off",
                        .send_long_recordings = !given.eval.explain};
  const TlsOptions& tls = given.tls;
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    throw UsageError("--tls-cert and --tls-key must be given together");
  }
  if (given.use_tls || !tls.ca_file.empty() || !tls.cert_file.empty() || !tls.server_name.empty()) {
    options.tls = tls;
  }
  options.deadline = given.timeout;
  // The server's answer that the job is still running must have time to come.
  if (given.timeout && given.command == "wait") *options.deadline += std::chrono::seconds{1};
  return options;
}

OutputOptions checked_output(const Invocation& given) {
  OutputOptions output = given.output;
  output.timeout = given.timeout;
  if (given.command == "put" || given.command == "rm") return output;
  if (output.word.value_or("").starts_with('@')) {
    if (!output.format.empty()) throw UsageError("--format is for a file, and -o is a name");
    return output;
  }
  if (output.detach) throw UsageError("--detach needs -o @NAME, to keep the result on the server");
  if (output.put.durable) throw UsageError("--durable needs -o @NAME");
  if (output.put.if_generation) throw UsageError("--if-generation needs -o @NAME");
  if (!output.format.empty() && !output.word) output.word = "-";
  if (output.word && !given.eval.explain) check_path(parse_output(*output.word, output.format));
  return output;
}

void print_name(const TensorInfo& info) {
  std::string devices;
  for (const Shard& shard : info.shards) {
    absl::StrAppend(&devices, devices.empty() ? "" : ",", shard.device);
  }
  std::cout << info.name << '\t' << to_string(info.type) << '\t'
            << format_bytes(info.type.size_bytes()) << '\t' << info.generation << '\t'
            << (devices.empty() ? "-" : devices) << (info.durable ? "\tdurable\n" : "\n");
}

void carry_out(const Client& client, const Invocation& given, Operands operands,
               OutputOptions output) {
  const std::string& command = given.command;
  // Where only a name can be meant, the @ may be left out.
  const std::string name = given.name.substr(given.name.starts_with('@') ? 1 : 0);
  if (command == "add" || command == "matmul") {
    const Tensor a = operands.read(given.a);
    const Tensor b = operands.read(given.b);
    operands.write(command == "add" ? a + b : matmul(a, b, given.product), output);
  } else if (command == "reduce") {
    operands.write(reduce(given.op, operands.read(given.a), given.reduction), output);
  } else if (command == "eval") {
    run_eval(client, operands, given.eval, output);
  } else if (command == "put") {
    output.word = "@" + name;
    operands.write(operands.read(given.a), output);
  } else if (command == "get") {
    operands.write(client.named(name), output);
  } else if (command == "ls") {
    for (const TensorInfo& info : client.list(name, given.tenant)) print_name(info);
  } else if (command == "rm") {
    client.remove(name, output.put.if_generation);
  } else if (command == "jobs") {
    show_jobs(client, given.all, given.json);
  } else if (command == "cancel") {
    cancel_job(client, given.name, given.tenant);
  } else if (command == "wait") {
    wait_for_job(client, given.name, given.timeout);
  } else {
    show_status(client, given.status, given.json);
  }
}

}  // namespace

void run(const Invocation& invocation) {
  Stopwatch stopwatch;
  const OutputOptions output = checked_output(invocation);
  Inputs inputs(invocation.reading);
  ClientOptions options = options_of(invocation);
  const bool always = invocation.progress == "always";
  ProgressBar bar(std::cerr, always ? Duration::zero() : kProgressDelay);
  const bool has_bar = always || (invocation.progress == "auto" && isatty(STDERR_FILENO) == 1);
  options.on_progress = [&](const Progress& progress) {
    inputs.note(progress);
    if (has_bar) bar.show(progress);
  };
  if (invocation.timed) options.on_job = [&](const JobReport& job) { stopwatch.add(job); };
  Interruption interruption;
  Client client = Client(invocation.server, std::move(options)).with_priority(invocation.priority);
  interruption.watch(client);
  // Neither should have to fit on one device on its way.
  const bool downloads =
      invocation.command == "get" && !invocation.output.word.value_or("").starts_with('@');
  if (invocation.device && !downloads && !invocation.output.put.shard) {
    client = client.on_device(*invocation.device);
  }
  carry_out(client, invocation, {client, inputs, stopwatch}, output);
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  if (invocation.timed) std::cerr << stopwatch.report();
}

}  // namespace telemat::cli
