#include "server/http/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>
#include <sstream>

namespace telemat::http {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

/// Gathers samples into families, in the order of their first mention.
class Exposition {
 public:
  /// A name that ends in _total is a counter's, and any other a gauge's.
  template <class T>
  void add(const std::string& name, const char* help, const Labels& labels, T value) {
    using enum prometheus::MetricType;
    prometheus::ClientMetric& sample =
        sample_of(name, help, name.ends_with("_total") ? Counter : Gauge, labels);
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
  }

  template <class T>
  void add(const std::string& name, const char* help, const Labels& labels,
           std::optional<T> value) {
    if (value) add(name, help, labels, *value);
  }

  void add(const std::string& name, const char* help, const Labels& labels,
           const TimeHistogram& times) {
    auto& histogram = sample_of(name, help, prometheus::MetricType::Histogram, labels).histogram;
    histogram.sample_sum = times.sum_seconds;
    for (std::size_t i = 0; i < times.counts.size(); ++i) {
      histogram.sample_count += times.counts[i];
      auto& bucket = histogram.bucket.emplace_back();
      bucket.cumulative_count = histogram.sample_count;
      bucket.upper_bound = i < TimeHistogram::kBoundsSeconds.size()
                               ? TimeHistogram::kBoundsSeconds[i]
                               : std::numeric_limits<double>::infinity();
    }
  }

  std::string text() const {
    std::ostringstream out;
    prometheus::TextSerializer().Serialize(out, families_);
    return out.str();
  }

 private:
  prometheus::ClientMetric& sample_of(const std::string& name, const char* help,
                                      prometheus::MetricType type, const Labels& labels) {
    const auto [place, is_new] = places_.try_emplace(name, families_.size());
    if (is_new) families_.push_back({"telemat_" + name, help, type, {}});
    prometheus::ClientMetric& sample = families_[place->second].metric.emplace_back();
    sample.label = labels;
    return sample;
  }

  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string, std::size_t> places_;
};

Labels with(Labels labels, const char* name, const std::string& value) {
  labels.push_back({name, value});
  return labels;
}

void expose_server(Exposition& out, const ServerStatus& status, bool healthy) {
  out.add("build_info", "Always 1.", {{"version", status.version}}, 1);
  out.add("ready", "1 while jobs are accepted.", {}, status.ready);
  out.add("healthy", "0 after a device fault.", {}, healthy);
  out.add("uptime_seconds", "The time since the process started.", {}, status.uptime_seconds);
  out.add("restarts_total", "Fresh starts after a device fault.", {}, status.restarts);
  out.add("damaged_files", "Durable files that cannot be served.", {}, status.damaged_files.size());
  out.add("spilled_bytes", "Tensors moved to host memory.", {}, status.spilled_bytes);
  out.add("shared_memory_bytes", "Clients' memory that is mapped.", {}, status.shared_memory_bytes);
  for (const auto& [name, value] : status.limits) {
    out.add("limit", "The limits in force.", {{"name", name}}, value);
  }
}

void expose_tenant(Exposition& out, const TenantStatus& tenant) {
  const Labels own{{"tenant", tenant.name}};
  const char* const moved = "Tensors' bytes from and to clients.";
  out.add("transferred_bytes_total", moved, with(own, "direction", "upload"),
          tenant.uploaded_bytes);
  out.add("transferred_bytes_total", moved, with(own, "direction", "download"),
          tenant.downloaded_bytes);
  out.add("tenant_weight", "Its share of a busy device.", own, tenant.weight);
  out.add("tenant_jobs", "Jobs accepted and not yet answered.", own, tenant.jobs);
  out.add("tenant_leases", "Open leases.", own, tenant.leases);
  out.add("tenant_leased_tensors", "Ids in use under leases.", own, tenant.leased_tensors);
  out.add("tenant_named_tensors", "Names in use.", own, tenant.named_tensors);
  out.add("tenant_uploads", "Uploads that are not yet whole.", own, tenant.uploads);
  out.add("tenant_memory_used_bytes", "Its tensors and running jobs.", own,
          tenant.memory_used_bytes);
  out.add("tenant_memory_quota_bytes", "The most memory that it may use.", own,
          tenant.memory_quota_bytes);
  out.add("tenant_disk_used_bytes", "Its durable tensors' files.", own, tenant.disk_used_bytes);
  out.add("tenant_disk_quota_bytes", "The most disk that it may use.", own,
          tenant.disk_quota_bytes);
  out.add("tenant_device_seconds_total", "The time that its kernels have taken.", own,
          tenant.device_seconds);
}

void expose_tally(Exposition& out, const Tenant& tenant, const Tally& tally) {
  const Labels own{{"tenant", tenant}};
  for (const auto& [operation, counts] : tally.jobs) {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) continue;
      out.add("jobs_total", "Jobs that have ended or were refused.",
              with(with(own, "operation", operation), "outcome", kJobEndingNames[i]), counts[i]);
    }
  }
  for (const auto& [reason, count] : tally.errors) {
    out.add("job_errors_total", "Jobs that did not succeed.", with(own, "reason", reason), count);
  }
  out.add("job_seconds", "The whole time of jobs that succeeded.", own, tally.whole);
  for (std::size_t i = 0; i < tally.stages.size(); ++i) {
    out.add("job_stage_seconds", "The time that jobs which succeeded spent in each stage.",
            with(own, "stage", kTimedStageNames[i]), tally.stages[i]);
  }
}

void expose_device(Exposition& out, const DeviceStatus& device) {
  const Labels own{{"device", std::to_string(device.index)}};
  out.add("device_info", "Always 1.",
          {own[0], {"backend", device.backend}, {"name", device.name}, {"uuid", device.uuid}}, 1);
  out.add("device_memory_limit_bytes", "The memory that the server may use.", own,
          device.memory_limit_bytes);
  out.add("device_memory_used_bytes", "What tensors, replicas and running jobs hold.", own,
          device.memory_used_bytes);
  out.add("device_replica_bytes", "What replicas hold.", own, device.replica_bytes);
  out.add("device_pinned_used_bytes", "Pinned host memory in use.", own, device.pinned_used_bytes);
  out.add("device_queued_jobs", "Jobs waiting for kernels or memory.", own, device.queued_jobs);
  out.add("device_running_jobs", "Jobs that hold their memory.", own, device.running_jobs);
  out.add("device_queued_steps", "Steps on its streams.", own, device.queued_steps);
  out.add("device_queued_copies", "Chunks of uploads and downloads on its streams.", own,
          device.queued_copies);
  out.add("device_finished_jobs_total", "Jobs that have ended here.", own, device.finished_jobs);
  out.add("device_built_kernels_total", "Kernels compiled or loaded from disk.", own,
          device.built_kernels);
  out.add("device_busy_seconds_total", "The time that this server's kernels have taken.", own,
          device.busy_seconds);
  if (device.utilization_percent) {
    out.add("device_utilization_ratio", "The share of time in which any process's kernel ran.", own,
            *device.utilization_percent / 100.0);
  }
  out.add("device_temperature_celsius", "The die's temperature.", own, device.temperature_celsius);
  out.add("device_power_watts", "The board's power draw.", own, device.power_watts);
  out.add("device_power_limit_watts", "The board's power limit.", own, device.power_limit_watts);
  const char* const errors = "Memory errors since the driver was loaded.";
  out.add("device_ecc_errors_total", errors, with(own, "kind", "corrected"),
          device.ecc_corrected_errors);
  out.add("device_ecc_errors_total", errors, with(own, "kind", "uncorrected"),
          device.ecc_uncorrected_errors);
}

}  // namespace

std::string metrics_text(const ServerStatus& status, const Tallies& tallies, bool healthy) {
  Exposition out;
  expose_server(out, status, healthy);
  for (const auto& [tenant, tally] : tallies) expose_tally(out, tenant, tally);
  for (const TenantStatus& tenant : status.tenants) expose_tenant(out, tenant);
  for (const DeviceStatus& device : status.devices) expose_device(out, device);
  for (const PeerLink& link : status.links) {
    const Labels own{{"source", std::to_string(link.source)},
                     {"destination", std::to_string(link.destination)}};
    out.add("link_direct", "0 if copies go through host memory.", own, link.direct);
    out.add("link_moved_bytes_total", "The bytes that have gone this way.", own, link.moved_bytes);
  }
  return out.text();
}

}  // namespace telemat::http
