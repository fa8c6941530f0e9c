#include "server/setup/token_command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "server/engine/access.h"
#include "server/setup/sizes.h"

namespace telemat {
namespace {

struct TokenOrder {
  std::string file;
  std::optional<std::string> tenant;
  std::optional<std::string> id;
  std::vector<std::function<void(Terms&)>> changes;

  void change_terms(Roster& roster, const Tenant& name) const {
    Terms& terms = roster.tenants[name];
    for (const auto& change : changes) change(terms);
  }
};

void require_of_option(const std::string& option, const Status& status) {
  if (!status.ok()) throw CLI::ValidationError(option, std::string(status.message()));
}

void add_quota_option(CLI::App& verb, TokenOrder& order, const std::string& name,
                      std::optional<std::uint64_t> Terms::* field, const std::string& help) {
  const auto read = [&order, name, field](const std::string& text) {
    std::optional<std::uint64_t> quota;
    if (text != "none") {
      const StatusOr<std::size_t> size = parse_size(text, 0, std::size_t{1} << 60);
      require_of_option(name, size.status());
      quota = *size;
    }
    order.changes.emplace_back([field, quota](Terms& terms) { terms.*field = quota; });
  };
  verb.add_option_function<std::string>(name, read, help)->type_name("SIZE|none");
}

void add_terms_options(CLI::App& verb, TokenOrder& order) {
  const auto read_weight = [&order](const std::string& text) {
    double weight = 0;
    if (!absl::SimpleAtod(text, &weight)) {
      throw CLI::ValidationError("--weight", quote(text) + " is not a number");
    }
    require_of_option("--weight", check_weight(weight));
    order.changes.emplace_back([weight](Terms& terms) { terms.weight = weight; });
  };
  verb.add_option_function<std::string>("--weight", read_weight,
                                        "The tenant's share of device time; 1 at first")
      ->type_name("NUMBER");
  add_quota_option(verb, order, "--memory-quota", &Terms::memory_bytes,
                   "The most memory that its tensors and jobs may hold");
  add_quota_option(verb, order, "--disk-quota", &Terms::disk_bytes,
                   "The most disk that its durable tensors may take");
  const auto read_admin = [&order](std::int64_t count) {
    order.changes.emplace_back([count](Terms& terms) { terms.admin = count > 0; });
  };
  verb.add_flag_function("--admin,!--no-admin", read_admin,
                         "Let it list every tenant's names and jobs, and cancel the jobs");
}

CLI::App& add_token_verb(CLI::App& app, TokenOrder& order, const std::string& name,
                         const std::string& help, const std::string& tenant_help) {
  CLI::App& verb = *app.add_subcommand(name, help);
  verb.add_option("--tokens", order.file, "The tokens file")
      ->type_name("FILE")
      ->envname("TELEMAT_TOKENS")
      ->required();
  const auto read_tenant = [&order](const std::string& text) {
    require_of_option("--tenant", check_tenant_name(text));
    order.tenant = text;
  };
  verb.add_option_function<std::string>("--tenant", read_tenant, tenant_help)->type_name("NAME");
  return verb;
}

/// An entry that says nothing would only clutter the list.
void drop_bare_tenants(Roster& roster) {
  std::erase_if(roster.tenants, [&](const auto& entry) {
    const Terms& terms = entry.second;
    const auto its_own = [&](const auto& token) { return token.second.tenant == entry.first; };
    return terms.weight == 1 && !terms.memory_bytes && !terms.disk_bytes && !terms.admin &&
           std::ranges::none_of(roster.tokens, its_own);
  });
}

Status run_token_add(const TokenOrder& order) {
  const Tenant tenant = order.tenant.value_or(kAnonymousTenant);
  ASSIGN_OR_RETURN(const std::string token, new_token());
  const TokenDigest digest = digest_of_token(token);
  RETURN_IF_ERROR(update_roster(order.file, [&](Roster& roster) {
    order.change_terms(roster, tenant);
    roster.tokens[digest] = {
        tenant, absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone())};
    return OkStatus();
  }));
  if (std::cout << token << '\n' << std::flush) return OkStatus();
  return absl::UnavailableError("cannot print the token; revoke it by its id, " + token_id(digest));
}

Status run_token_set(const TokenOrder& order) {
  return update_roster(order.file, [&](Roster& roster) {
    order.change_terms(roster, *order.tenant);
    drop_bare_tenants(roster);
    return OkStatus();
  });
}

Status run_token_revoke(const TokenOrder& order) {
  RETURN_IF_ERROR(read_roster(order.file).status());
  std::size_t count = 0;
  RETURN_IF_ERROR(update_roster(order.file, [&](Roster& roster) {
    count = std::erase_if(roster.tokens, [&](const auto& token) {
      return (!order.id || token_id(token.first) == *order.id) &&
             (!order.tenant || token.second.tenant == *order.tenant);
    });
    drop_bare_tenants(roster);
    if (count > 0) return OkStatus();
    // The id is not repeated, since it may be a token that was given by mistake.
    return absl::NotFoundError(absl::StrCat(
        order.tenant ? "tenant " + quote(*order.tenant) : quote(order.file), " has no token",
        order.id ? " with that id; `token list` shows the ids" : "s"));
  }));
  std::cout << "revoked " << count << (count == 1 ? " token" : " tokens")
            << "; send a running server SIGHUP\n";
  return OkStatus();
}

Status run_token_list(const TokenOrder& order) {
  ASSIGN_OR_RETURN(const Roster roster, read_roster(order.file));
  std::size_t width = 6;
  for (const auto& [name, terms] : roster.tenants) width = std::max(width, name.size());
  const auto print = [&](const auto&... cells) {
    std::cout << absl::StrFormat("%-*s  %-6s  %-10s  %-10s  %-5s  %-12s  %s\n",
                                 static_cast<int>(width), cells...);
  };
  const auto quota = [](const std::optional<std::uint64_t>& bytes) {
    return bytes ? format_bytes(*bytes) : "none";
  };
  print("TENANT", "WEIGHT", "MEMORY", "DISK", "ADMIN", "ID", "CREATED");
  for (const auto& [name, terms] : roster.tenants) {
    if (order.tenant && name != *order.tenant) continue;
    std::vector<std::pair<std::string, std::string>> tokens;
    for (const auto& [digest, token] : roster.tokens) {
      if (token.tenant == name) tokens.emplace_back(token.created, token_id(digest));
    }
    std::ranges::sort(tokens);
    if (tokens.empty()) tokens.emplace_back("-", "-");
    for (const auto& [created, id] : tokens) {
      print(name, absl::StrCat(terms.weight), quota(terms.memory_bytes), quota(terms.disk_bytes),
            terms.admin ? "yes" : "no", id, created);
    }
  }
  return OkStatus();
}

}  // namespace

int token_command(int argc, const char* const* argv) {
  CLI::App app("Manages the tokens file. A running server reads it again on SIGHUP.",
               "telemat-server token");
  app.require_subcommand(1);
  TokenOrder order;
  CLI::App& add = add_token_verb(app, order, "add", "Make a token, and print it this once",
                                 "Whose it is; `default` if not given");
  add_terms_options(add, order);
  CLI::App& set = add_token_verb(app, order, "set", "Change a tenant's terms", "Whose terms");
  add_terms_options(set, order);
  CLI::App& list = add_token_verb(app, order, "list", "Show the tenants and the tokens' ids",
                                  "Show only this one");
  CLI::App& revoke =
      add_token_verb(app, order, "revoke", "Remove tokens", "Remove all of this tenant's");
  revoke
      .add_option_function<std::string>(
          "--id", [&](const std::string& text) { order.id = text; },
          "Remove the one with this id, as `list` shows it")
      ->type_name("ID");
  try {
    app.parse(argc - 1, argv + 1);
    if (set.parsed() && !order.tenant) throw CLI::RequiredError("--tenant");
    if (set.parsed() && order.changes.empty()) {
      throw CLI::RequiredError("--weight, --memory-quota, --disk-quota, --admin or --no-admin");
    }
    if (revoke.parsed() && !order.tenant && !order.id) throw CLI::RequiredError("--id or --tenant");
  } catch (const CLI::ParseError& stop) {
    return app.exit(stop) == 0 ? 0 : 2;
  }
  const Status status = add.parsed()    ? run_token_add(order)
                        : set.parsed()  ? run_token_set(order)
                        : list.parsed() ? run_token_list(order)
                                        : run_token_revoke(order);
  if (!status.ok()) std::cerr << "telemat-server: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace telemat
