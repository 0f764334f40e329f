#include "server/serving/inference/model_metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

namespace gpuyard::server {
namespace {

constexpr size_t kMaxMeasuredModels = 200;

template <typename Counts>
void AddCounts(const Counts& more, Counts& total) {
  for (size_t i = 0; i < total.counts.size(); ++i) total.counts[i] += more.counts[i];
  total.sum += more.sum;
}

void AddStats(const ModelStats& more, ModelStats& total) {
  total.calls += more.calls;
  total.failures += more.failures;
  total.queue_seconds += more.queue_seconds;
  total.compute_seconds += more.compute_seconds;
  total.rows += more.rows;
  AddCounts(more.batch_rows, total.batch_rows);
  AddCounts(more.latency_seconds, total.latency_seconds);
}

template <typename Counts>
prometheus::ClientMetric::Histogram Cumulative(const Counts& counts) {
  prometheus::ClientMetric::Histogram histogram{.sample_sum = counts.sum};
  for (size_t i = 0; i < counts.counts.size(); ++i) {
    histogram.sample_count += counts.counts[i];
    histogram.bucket.push_back(
        {histogram.sample_count, i < Counts::kBounds.size()
                                     ? Counts::kBounds[i]
                                     : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

}  // namespace

std::vector<ModelMetrics::Figures> ModelMetrics::Read(const Catalog& catalog,
                                                      const ModelLoader& loader) {
  std::map<std::string_view, const NamedModel*> shared;
  for (const NamedModel* named : catalog.ListAll()) {
    if (named->shared && !named->versions.empty()) shared[named->name] = named;
  }
  std::erase_if(histories_, [&](const auto& entry) { return !shared.contains(entry.first); });
  std::vector<Figures> models;
  for (const auto& [name, named] : shared) {
    // A model that has its series keeps them, however many others come.
    if (histories_.size() >= kMaxMeasuredModels && !histories_.contains(named->name)) continue;
    History& history = histories_[named->name];
    Figures& figures = models.emplace_back(Figures{named->name, named->current});
    std::set<std::shared_ptr<ModelStats>> gone = std::exchange(history.last_read, {});
    for (const auto& [number, model] : named->versions) {
      gone.erase(model->stats);
      history.last_read.insert(model->stats);
      AddStats(*model->stats, figures.stats);
      figures.replicas += std::ssize(loader.DevicesOf(*model));
    }
    // Prometheus would take a counter that falls for a restart.
    for (const std::shared_ptr<ModelStats>& stats : gone) AddStats(*stats, history.of_removed);
    AddStats(history.of_removed, figures.stats);
  }
  return models;
}

std::string ModelMetrics::Text(const std::vector<Figures>& models) {
  using prometheus::MetricType;
  std::vector<prometheus::MetricFamily> families;
  for (const auto& [name, version, replicas, stats] : models) {
    size_t next = 0;
    const auto add = [&](MetricType type, const char* family,
                         const char* help) -> prometheus::ClientMetric& {
      if (next == families.size()) families.push_back({family, help, type});
      return families[next++].metric.emplace_back(prometheus::ClientMetric{{{"model", name}}});
    };
    const auto gauge = [&](const char* family, const char* help, auto value) {
      add(MetricType::Gauge, family, help).gauge.value = static_cast<double>(value);
    };
    const auto counter = [&](const char* family, const char* help, auto value) {
      add(MetricType::Counter, family, help).counter.value = static_cast<double>(value);
    };
    gauge("gpuyard_model_version", "The version that calls get by default.", version);
    gauge("gpuyard_model_replicas", "Its copies in devices' memory.", replicas);
    counter("gpuyard_model_calls_total", "Calls that succeeded.", stats.calls);
    counter("gpuyard_model_failures_total", "Calls that failed, timed out or were cancelled.",
            stats.failures);
    counter("gpuyard_model_rows_total", "The rows of the calls that succeeded.", stats.rows);
    counter("gpuyard_model_queue_seconds_total", "What those calls waited.", stats.queue_seconds);
    counter("gpuyard_model_compute_seconds_total", "What those calls ran.", stats.compute_seconds);
    add(MetricType::Histogram, "gpuyard_model_batch_rows", "The rows of each run.").histogram =
        Cumulative(stats.batch_rows);
    add(MetricType::Histogram, "gpuyard_model_latency_seconds",
        "From a successful call's arrival to its result.")
        .histogram = Cumulative(stats.latency_seconds);
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace gpuyard::server
