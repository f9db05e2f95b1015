/*
 * The order of the plan, the cpu stream, and the events that the user names. No event is pinned or
 * exclusive: when counters run short the kernel rotates them, ours and other tools' alike.
 */
#include <stdarg.h>

#include "event/set.h"

void plan_report(struct event_set *set, enum stream stream, const char *rung, const char *format,
		 ...)
{
	struct stream_status *status = &set->streams[stream];
	va_list arguments;

	status->available = rung != NULL;
	status->rung = rung ? rung : "";
	va_start(arguments, format);
	vsnprintf(status->why.message, sizeof(status->why.message), format, arguments);
	va_end(arguments);
}

void plan_notice(struct event_set *set, const char *format, ...)
{
	struct error notice;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(notice.message, sizeof(notice.message), format, arguments);
	va_end(arguments);
	buffer_append(&set->notices, notice.message, strlen(notice.message) + 1);
}

static int open_with_stack(struct event_set *set, const struct request *plain, struct error *err)
{
	struct request request = *plain;
	bool had_copier = set->copier.outputs > 0;
	struct error refusal = { "The BPF stack copier is not loaded" };
	int r = -EOPNOTSUPP;

	if (had_copier) {
		request_add_stack(&request, set, true);
		r = set_open(set, &request, &refusal);
		if (r >= 0)
			return 0;
		request = *plain;
	}
	if (set->copier_only)
		return error_set(err, r, "%s", refusal.message);
	request_add_stack(&request, set, false);
	r = set_open(set, &request, err);
	if (r < 0)
		return r;
	if (had_copier)
		plan_notice(set, "%s; the kernel copies its stacks instead", refusal.message);
	if (request.info.stack == EVENT_STACK_CALLCHAIN)
		plan_notice(set, "Without BPF, the stacks of precise event %s need frame pointers",
			    request.info.name);
	return 0;
}

bool plan_is_open(const struct event_set *set, const char *name, bool counted)
{
	for (size_t i = 0; i < set->n_events; i++) {
		const struct event_info *info = &set->events[i]->info;

		if (streq(info->name, name) && (info->stream == STREAM_COUNTER) == counted)
			return true;
	}
	return false;
}

struct event_info *plan_find_ibs(const struct event_set *set, enum event_ibs kind)
{
	for (size_t i = 0; i < set->n_events; i++)
		if (set->events[i]->info.ibs == kind)
			return &set->events[i]->info;
	return NULL;
}

static void notice_turns(struct event_set *set, const struct event_info *info)
{
	const struct event_info *other =
		info->ibs != EVENT_IBS_NONE ? plan_find_ibs(set, info->ibs) : NULL;

	if (other)
		plan_notice(set, "%s and %s take turns: a CPU runs one %s event at a time",
			    other->name, info->name, info->pmu);
}

/* Opens a spec on every PMU that it means, or on none. A `frequency` of 0 only counts. */
static int open_spec(struct event_set *set, const char *text, enum stream stream,
		     uint32_t frequency, struct error *err)
{
	size_t before = set->n_events;
	struct spec spec;
	int r = spec_parse(&set->machine, text, &spec, err);

	for (size_t i = 0; r >= 0 && i < spec.count; i++) {
		const struct encoding *encoding = &spec.encodings[i];
		struct request request;

		if (plan_is_open(set, encoding->name, frequency == 0)) {
			if (frequency > 0)
				plan_notice(set, "%s is sampled already", encoding->name);
			continue;
		}
		request_init(&request, set, encoding, stream, frequency);
		notice_turns(set, &request.info);
		r = frequency > 0 ? open_with_stack(set, &request, err)
				  : set_open(set, &request, err);
	}
	if (r < 0)
		set_truncate(set, before);
	return r;
}

static int plan_cpu(struct event_set *set, const struct event_options *options, struct error *err)
{
	const char *scope = set->user_only ? " (user mode only; the kernel needs CAP_PERFMON or "
					     "kernel.perf_event_paranoid=1)"
					   : "";
	uint32_t frequency = options->cpu.frequency;
	struct error refusal;
	int r;

	if (!options->cpu.enabled) {
		plan_report(set, STREAM_CPU, NULL, "Turned off in the configuration");
		return 0;
	}
	if (options->cpu_event) {
		r = open_spec(set, options->cpu_event, STREAM_CPU, frequency, err);
		if (r >= 0)
			plan_report(set, STREAM_CPU, "configured", "Runs on %s, as configured%s",
				    set->events[0]->info.name, scope);
		return r;
	}
	if (open_spec(set, "cycles", STREAM_CPU, frequency, &refusal) >= 0) {
		plan_report(set, STREAM_CPU, "cycles", "Runs on the PMU's cycles%s", scope);
		return 0;
	}
	r = open_spec(set, "cpu-clock", STREAM_CPU, frequency, err);
	if (r >= 0 && set->machine.n_cores == 0)
		plan_report(set, STREAM_CPU, "cpu-clock", "Runs on cpu-clock%s because %s", scope,
			    explain_no_pmu(&set->machine));
	else if (r >= 0)
		plan_report(set, STREAM_CPU, "cpu-clock", "Runs on cpu-clock%s. %s", scope,
			    refusal.message);
	return r;
}

static int plan_extras(struct event_set *set, const struct event_options *options,
		       struct error *err)
{
	for (size_t i = 0; i < options->n_extras; i++) {
		const struct extra_event *extra = &options->extras[i];
		uint32_t frequency = extra->frequency ?: options->cpu.frequency;
		int r;

		if (frequency == 0)
			return error_set(err, -EINVAL, "An extra event needs a frequency");
		r = open_spec(set, extra->spec, STREAM_OTHER, frequency, err);
		if (r < 0)
			return r;
	}
	return 0;
}

/*
 * A sampled event also counts. One more for cycles would be the fifth on a Skylake with SMT, which
 * has four general counters and lends its fixed one to the NMI watchdog: all would take turns.
 */
static int count_sampled_cycles(struct event_set *set)
{
	struct spec spec;

	if (spec_parse(&set->machine, "cycles", &spec, NULL) < 0)
		return 0;
	for (size_t i = 0; i < set->n_events && set->events[i]->info.stream == STREAM_CPU; i++)
		for (size_t j = 0; j < spec.count; j++) {
			const struct encoding *cycles = &spec.encodings[j];
			struct request request;

			if (!streq(set->events[i]->info.name, cycles->name) ||
			    plan_is_open(set, cycles->name, true))
				continue;
			request_init(&request, set, cycles, STREAM_COUNTER, 0);
			if (set_add_count_of(set, &request, set->events[i]) < 0)
				return -ENOMEM;
		}
	return 0;
}

static int plan_counters(struct event_set *set, const struct event_options *options,
			 struct error *err)
{
	for (size_t i = 0; i < options->n_counters; i++) {
		int r = open_spec(set, options->counters[i], STREAM_COUNTER, 0, err);

		if (r < 0)
			return r;
	}
	if (options->default_counters) {
		if (count_sampled_cycles(set) < 0)
			return error_oom(err);
		open_spec(set, "cycles", STREAM_COUNTER, 0, NULL);
		open_spec(set, "instructions", STREAM_COUNTER, 0, NULL);
	}
	return 0;
}

int plan_open(struct event_set *set, const struct event_options *options, struct error *err)
{
	struct request side_band;
	int r;

	set->copier_only = options->copier_only;
	r = plan_cpu(set, options, err);
	if (r >= 0)
		r = plan_branches(set, options, err);
	if (r < 0)
		return r;
	/* After the events that the user names, as it shares IBS with any of them that has it. */
	r = plan_extras(set, options, err);
	if (r < 0)
		return r;
	plan_memory(set, options);
	r = plan_counters(set, options, err);
	/* The kernel writes to the newest event first, so a record is there when its bell rings. */
	if (r >= 0 && options->bells) {
		request_init_bell(&side_band, set);
		r = set_open(set, &side_band, err);
	}
	if (r < 0)
		return r;
	request_init_side_band(&side_band, set, set->streams[STREAM_MEMORY].available);
	return set_open(set, &side_band, err);
}
