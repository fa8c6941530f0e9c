// The text of a tokens file.
#include "server/store/roster.h"
#include "tests/fuzz/require.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace telemat;
  using fuzz::require;
  const StatusOr<Roster> roster = parse_roster({reinterpret_cast<const char*>(data), size});
  if (!fuzz::passes(roster.status())) return 0;
  for (const auto& [tenant, terms] : roster->tenants) {
    require(check_tenant_name(tenant).ok() && check_weight(terms.weight).ok(), "terms are valid");
  }
  for (const auto& [digest, token] : roster->tokens) {
    require(roster->tenants.contains(token.tenant), "a token has a tenant");
  }
  const std::string text = roster_text(*roster);
  const StatusOr<Roster> again = parse_roster(text);
  require(again.ok() && roster_text(*again) == text, "it reads back");
  return 0;
}
