#include "telemat/status.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/error.h"
#include "core/status_fields.h"

namespace telemat {
namespace {

using Json = nlohmann::ordered_json;

#define TELEMAT_PUT(field) json[#field] = source.field;
#define TELEMAT_PUT_READING(field) json[#field] = source.field ? Json(*source.field) : Json();

Json device_json(const DeviceStatus& source) {
  Json json;
  TELEMAT_DEVICE_FIELDS(TELEMAT_PUT)
  TELEMAT_DEVICE_READINGS(TELEMAT_PUT_READING)
  return json;
}

Json link_json(const PeerLink& source) {
  Json json;
  TELEMAT_LINK_FIELDS(TELEMAT_PUT)
  return json;
}

Json tenant_json(const TenantStatus& source) {
  Json json;
  TELEMAT_TENANT_FIELDS(TELEMAT_PUT)
  TELEMAT_TENANT_QUOTAS(TELEMAT_PUT_READING)
  return json;
}

Json recent_job_json(const RecentJob& source) {
  Json json;
  TELEMAT_RECENT_JOB_FIELDS(TELEMAT_PUT)
  TELEMAT_PUT_READING(device)
  json["state"] = name_of(source.state);
  return json;
}

std::string describe(const TenantStatus& t) {
  const auto use = [](std::uint64_t used, const std::optional<std::uint64_t>& quota) {
    return format_bytes(used) + (quota ? " of " + format_bytes(*quota) : "");
  };
  return absl::StrFormat(
      "tenant %s: weight %g, %d jobs, %.1f s of device time, memory %s, disk %s\n", quote(t.name),
      t.weight, t.jobs, t.device_seconds, use(t.memory_used_bytes, t.memory_quota_bytes),
      use(t.disk_used_bytes, t.disk_quota_bytes));
}

template <class T>
std::string reading(const std::optional<T>& value, const char* unit = "") {
  return value ? absl::StrFormat("%.0f%s", static_cast<double>(*value), unit) : "unknown";
}

std::string describe(const DeviceStatus& d) {
  std::string text = absl::StrFormat("device %d (%s): %s\n", d.index, d.backend, d.name);
  absl::StrAppendFormat(&text, "  memory     %s used of %s; the hardware has %s\n",
                        format_bytes(d.memory_used_bytes), format_bytes(d.memory_limit_bytes),
                        format_bytes(d.memory_total_bytes));
  if (d.replica_bytes > 0) {
    absl::StrAppendFormat(&text, "  replicas   %s\n", format_bytes(d.replica_bytes));
  }
  absl::StrAppendFormat(&text, "  jobs       %d queued, %d running, %d finished\n", d.queued_jobs,
                        d.running_jobs, d.finished_jobs);
  if (d.backend != "cuda") return text;
  absl::StrAppendFormat(&text, "  identity   %s at PCI %s\n", d.uuid, d.pci_id);
  absl::StrAppendFormat(&text, "  cores      compute capability %s, %d SMs at %d MHz\n",
                        d.compute_capability, d.multiprocessors, d.clock_mhz);
  absl::StrAppendFormat(&text, "  bus        %d bits at %d MHz, L2 %s, %d copy engines\n",
                        d.memory_bus_bits, d.memory_clock_mhz, format_bytes(d.l2_cache_bytes),
                        d.copy_engines);
  absl::StrAppendFormat(&text, "  software   driver %s (CUDA %s), runtime %s\n", d.driver_version,
                        d.driver_cuda_version, d.runtime_version);
  absl::StrAppendFormat(&text, "  now        utilization %s, temperature %s, power %s of %s\n",
                        reading(d.utilization_percent, "%"), reading(d.temperature_celsius, " C"),
                        reading(d.power_watts, " W"), reading(d.power_limit_watts, " W"));
  absl::StrAppendFormat(&text, "  ECC errors %s corrected, %s uncorrected\n",
                        reading(d.ecc_corrected_errors), reading(d.ecc_uncorrected_errors));
  return text;
}

/// A matrix with a row for each source, and below it the reasons for going through the host.
std::string describe(const std::vector<PeerLink>& links, std::size_t devices) {
  std::map<std::pair<std::size_t, std::size_t>, std::string> cells;
  std::map<std::string, std::vector<std::string>> pairs_by_note;
  for (const PeerLink& link : links) {
    cells[{link.source, link.destination}] =
        absl::StrCat(link.direct ? "direct " : "host ", format_bytes(link.moved_bytes));
    if (link.direct) continue;
    pairs_by_note[link.note].push_back(absl::StrCat(link.source, " to ", link.destination));
  }
  std::string text = "links, with the bytes moved\n         ";
  for (std::size_t to = 0; to < devices; ++to) {
    absl::StrAppendFormat(&text, "%18s", absl::StrCat("to ", to));
  }
  for (std::size_t from = 0; from < devices; ++from) {
    absl::StrAppendFormat(&text, "\n  from %-2d", from);
    for (std::size_t to = 0; to < devices; ++to) {
      absl::StrAppendFormat(&text, "%18s", from == to ? "-" : cells[{from, to}]);
    }
  }
  for (const auto& [note, pairs] : pairs_by_note) {
    absl::StrAppend(&text, "\n  ",
                    pairs.size() == links.size() ? "all" : absl::StrJoin(pairs, ", "), ": ", note);
  }
  return text + "\n";
}

}  // namespace

std::string to_json(const ServerStatus& status) {
  const ServerStatus& source = status;
  Json json;
  TELEMAT_PUT(instance)
  TELEMAT_SERVER_FIELDS(TELEMAT_PUT)
  json["devices"] = Json::array();
  for (const DeviceStatus& device : source.devices) json["devices"].push_back(device_json(device));
  json["links"] = Json::array();
  for (const PeerLink& link : source.links) json["links"].push_back(link_json(link));
  json["tenants"] = Json::array();
  for (const TenantStatus& tenant : source.tenants) json["tenants"].push_back(tenant_json(tenant));
  TELEMAT_PUT(damaged_files)
  json["recent_jobs"] = Json::array();
  for (const RecentJob& job : source.recent_jobs)
    json["recent_jobs"].push_back(recent_job_json(job));
  TELEMAT_PUT(limits)
  TELEMAT_PUT(operations)
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string to_string(const ServerStatus& status) {
  std::string text =
      absl::StrFormat("telemat %s, instance %s: %s, up %.0f s\n", status.version, status.instance,
                      status.ready ? "ready" : "not ready", status.uptime_seconds);
  if (!status.note.empty()) absl::StrAppend(&text, status.note, "\n");
  absl::StrAppendFormat(&text, "%d jobs, %d uploads, %d named tensors, %d in %d leases\n",
                        status.jobs, status.uploads, status.named_tensors, status.leased_tensors,
                        status.leases);
  if (status.restarts > 0)
    absl::StrAppend(&text, "restarts after a fault: ", status.restarts, "\n");
  if (status.spilled_bytes > 0) {
    absl::StrAppend(&text, format_bytes(status.spilled_bytes), " spilled to host memory\n");
  }
  for (const std::string& file : status.damaged_files)
    absl::StrAppend(&text, "damaged: ", file, "\n");
  for (const TenantStatus& tenant : status.tenants) text += describe(tenant);
  for (const DeviceStatus& device : status.devices) text += describe(device);
  if (!status.links.empty()) text += describe(status.links, status.devices.size());
  return text;
}

std::string version() { return TELEMAT_VERSION; }

}  // namespace telemat
