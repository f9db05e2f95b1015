/* An event set's life: opening within the locked memory allowed, running, and reading totals. */
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "event/catalog.h"
#include "event/set.h"

#define RING_MAX (16 * MIB)

/* A quiet machine may lower a steered period this far: it bounds the burst when load returns. */
#define STEER_RANGE_DOWN 16
#define STEER_STEP_DOWN 4
#define STEER_PERIOD_MAX (UINT64_C(1) << 40)

static int check_options(const struct event_options *options, struct error *err)
{
	const struct stream_options *streams[] = { &options->cpu, &options->branches,
						   &options->memory, &options->ibs_fetch };

	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		if (streams[i]->enabled && streams[i]->frequency == 0)
			return error_set(err, -EINVAL,
					 "A stream's frequency must be at least 1 Hz");
	if (options->stack_size == 0 || options->stack_size > STACK_COPY_MAX)
		return error_set(err, -EINVAL, "The stack size must be between 1 and %d bytes",
				 STACK_COPY_MAX);
	if (options->n_branch_counters > BRANCH_COUNTERS_MAX)
		return error_set(err, -EINVAL, "There can be at most %d branch counters",
				 BRANCH_COUNTERS_MAX);
	return 0;
}

static int check_spec(struct machine *machine, const char *text, const char **culprit,
		      struct error *err)
{
	struct spec spec;

	*culprit = text;
	return spec_parse(machine, text, &spec, err);
}

int event_options_check(const struct event_options *options, const char **culprit,
			struct error *err)
{
	const struct event_kernel *kernel = options->kernel ?: &event_kernel_real;
	CLEANUP(machine_deinit) struct machine machine = { .root = -1 };
	CLEANUP(catalog_freep) struct catalog *catalog = NULL;
	int r = check_options(options, err);

	if (r >= 0)
		r = machine_init(&machine, kernel->root, err);
	machine.event_files = options->event_files;
	/* This also finds a wrong folder that no name needs yet. */
	if (r >= 0 && machine.event_files) {
		*culprit = machine.event_files;
		r = catalog_load(&machine, true, &catalog, err);
	}
	machine.catalog = catalog;
	if (r >= 0 && options->cpu_event)
		r = check_spec(&machine, options->cpu_event, culprit, err);
	for (size_t i = 0; r >= 0 && i < options->n_extras; i++)
		r = check_spec(&machine, options->extras[i].spec, culprit, err);
	for (size_t i = 0; r >= 0 && i < options->n_branch_counters; i++)
		r = check_spec(&machine, options->branch_counters[i], culprit, err);
	for (size_t i = 0; r >= 0 && i < options->n_counters; i++)
		r = check_spec(&machine, options->counters[i], culprit, err);
	return r;
}

/* Each CPU takes about ten descriptors, so the usual soft limit ends at a hundred CPUs. */
static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static void choose_copier(struct event_set *set, const struct event_options *options)
{
	/* The copier's output events cannot follow a process into its children. */
	if (!options->copier || set->pid > 0)
		return;
	if (set->has_lost_format)
		set->copier = *options->copier;
	else
		notify(options->notifier,
		       "The BPF stack copier is not used: before Linux 6.0, lost samples cannot be "
		       "told from lost parts of stacks");
}

static void close_events(struct event_set *set)
{
	if (set->side_band)
		open_event_free(set, TAKE_PTR(set->side_band));
	if (set->bell)
		open_event_free(set, TAKE_PTR(set->bell));
	set_truncate(set, 0);
}

/* A ring's watermark is fixed when its event opens, so smaller rings mean starting again. */
static int open_plan(struct event_set *set, const struct event_options *options, struct error *err)
{
	for (set->ring_limit = RING_MAX;; set->ring_limit = set->largest_ring / 2) {
		int r;

		set->largest_ring = 0;
		set->short_of_memory = false;
		set->notices.size = 0;
		r = plan_open(set, options, err);
		if (!set->short_of_memory || set->largest_ring == 0)
			return r;
		close_events(set);
	}
}

static void list_event_rings(struct event_set *set, struct open_event *event)
{
	for (size_t i = 0; i < event->n_instances; i++)
		if (event->instances[i].ring.control)
			set->rings[set->n_rings++] = &event->instances[i].ring;
}

static int list_rings(struct event_set *set)
{
	set->rings = calloc((set->n_events + 1) * cpu_mask_count(&set->machine.online),
			    sizeof(*set->rings));
	if (!set->rings)
		return -ENOMEM;
	list_event_rings(set, set->side_band);
	for (size_t i = 0; i < set->n_events; i++)
		list_event_rings(set, set->events[i]);
	return 0;
}

int event_set_open(const struct event_options *options, struct event_set **ret, struct error *err)
{
	CLEANUP(event_set_freep) struct event_set *set = NULL;
	int r = check_options(options, err);

	if (r < 0)
		return r;
	set = calloc(1, sizeof(*set));
	if (!set)
		return error_oom(err);
	set->kernel = options->kernel ? *options->kernel : event_kernel_real;
	set->pid = options->pid;
	set->enabled = set->pid > 0;
	set->stack_size = options->stack_size;
	raise_file_limit();

	r = machine_init(&set->machine, set->kernel.root, err);
	if (r >= 0)
		r = set_probe(set, err);
	if (r < 0)
		return r;
	choose_copier(set, options);
	set->machine.event_files = options->event_files;
	r = open_plan(set, options, err);
	set->machine.event_files = NULL;
	if (r < 0)
		return r;
	if (set->notices.failed || list_rings(set) < 0)
		return error_oom(err);

	for (struct cursor notices = cursor_make(set->notices.data, set->notices.size);
	     notices.left > 0;)
		notify(options->notifier, "%s", cursor_string(&notices));
	*ret = TAKE_PTR(set);
	return 0;
}

void event_set_free(struct event_set *set)
{
	close_events(set);
	machine_deinit(&set->machine);
	buffer_deinit(&set->notices);
	free(set->events);
	free(set->rings);
	free(set);
}

size_t event_set_count(const struct event_set *set)
{
	return set->n_events;
}

const struct event_info *event_set_event(const struct event_set *set, size_t event)
{
	return &set->events[event]->info;
}

const struct stream_status *event_set_stream(const struct event_set *set, enum stream stream)
{
	return &set->streams[stream];
}

const struct cpu_identity *event_set_cpu(const struct event_set *set)
{
	return &set->machine.cpu;
}

size_t event_set_ring_count(const struct event_set *set)
{
	return set->n_rings;
}

struct ring *event_set_ring(struct event_set *set, size_t index)
{
	return set->rings[index];
}

struct ring *event_set_bell(struct event_set *set, size_t index)
{
	return set->bell && index < set->bell->n_instances ? &set->bell->instances[index].ring
							   : NULL;
}

static int enable_event(const struct event_set *set, const struct open_event *event, bool enable,
			struct error *err)
{
	for (size_t i = 0; i < event->n_instances && event->instances[i].n_fds > 0; i++) {
		int r = set->kernel.ioctl(set->kernel.userdata, event->instances[i].fds[0],
					  enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
					  0);

		if (r < 0)
			return error_set(err, r, "Cannot %s %s: %s", enable ? "start" : "stop",
					 event->info.name, strerror(-r));
	}
	return 0;
}

int event_set_enable_side_band(struct event_set *set, bool enable, struct error *err)
{
	int r = set->bell ? enable_event(set, set->bell, enable, err) : 0;

	return r < 0 ? r : enable_event(set, set->side_band, enable, err);
}

int event_set_enable(struct event_set *set, bool enable, struct error *err)
{
	for (size_t i = 0; i < set->n_events; i++) {
		int r = enable_event(set, set->events[i], enable, err);

		if (r < 0)
			return r;
	}
	set->enabled = enable;
	return 0;
}

static int read_instance(const struct event_set *set, const struct instance *instance,
			 struct reading *ret)
{
	size_t size = set->has_lost_format ? sizeof(*ret) : offsetof(struct reading, lost);
	struct reading reading = { .lost = instance->ring.lost };
	ssize_t got = set->kernel.read(set->kernel.userdata, instance->ring.fd, &reading, size);

	if (got != (ssize_t)size)
		return got < 0 ? (int)got : -EIO;
	*ret = reading;
	return 0;
}

bool event_set_is_stale(struct event_set *set)
{
	bool stale = machine_cpus_changed(&set->machine);

	for (size_t i = 0; i < set->side_band->n_instances; i++) {
		struct instance *instance = &set->side_band->instances[i];
		struct reading reading = { 0 };

		if (read_instance(set, instance, &reading) < 0)
			continue;
		stale |= reading.enabled != 0 && reading.enabled == instance->last_enabled;
		instance->last_enabled = reading.enabled;
	}
	return stale;
}

/*
 * An event that follows a process is enabled wherever that runs, but running only on its own CPU,
 * which looks like multiplexing. The time that it could have run is that of the side band there.
 */
static int correct_time_enabled(const struct event_set *set, const struct open_event *event,
				int cpu, struct reading *reading)
{
	struct reading present = { 0 };

	for (size_t i = 0; i < set->side_band->n_instances; i++) {
		const struct instance *side_band = &set->side_band->instances[i];

		if (side_band->ring.cpu == cpu && event->info.attr.type != PERF_TYPE_SOFTWARE) {
			int r = read_instance(set, side_band, &present);

			if (r < 0)
				return r;
		}
	}
	reading->enabled = MAX(reading->running, MIN(reading->enabled, present.running));
	return 0;
}

/* Scales each stretch between readings by itself, so that the sum never goes down. */
static void accumulate(struct instance *instance, const struct reading *now)
{
	const struct reading *then = &instance->counted;
	uint64_t running = now->running - then->running;
	uint64_t enabled = now->enabled > then->enabled ? now->enabled - then->enabled : 0;

	if (running == 0)
		return;
	instance->value +=
		(unsigned __int128)(now->value - then->value) * MAX(enabled, running) / running;
	instance->counted = *now;
}

int event_set_read(struct event_set *set, size_t event, struct event_totals *ret, struct error *err)
{
	struct open_event *opened = event == RING_SIDE_BAND ? set->side_band : set->events[event];
	struct event_totals totals = { .lost_is_current = set->has_lost_format };

	for (size_t i = 0; i < opened->n_instances; i++) {
		struct instance *instance = &opened->instances[i];
		struct reading reading;
		int r = read_instance(set, instance, &reading);

		if (r >= 0 && set->pid > 0)
			r = correct_time_enabled(set, opened, instance->ring.cpu, &reading);
		if (r < 0)
			return error_set(err, r, "Cannot read %s on CPU %d: %s", opened->info.name,
					 instance->ring.cpu, strerror(-r));
		accumulate(instance, &reading);
		instance->ring.times = (struct event_times){ reading.enabled, reading.running };
		totals.value += instance->value;
		totals.enabled_nsec += reading.enabled;
		totals.running_nsec += reading.running;
		totals.lost += opened->info.stream == STREAM_COUNTER ? 0 : reading.lost;
	}
	*ret = totals;
	return 0;
}

/* The rate is for a busy CPU, so the busiest decides: idle ones must not raise it for the rest. */
static uint64_t take_busiest(struct open_event *event)
{
	uint64_t busiest = 0;

	for (size_t i = 0; i < event->n_instances; i++) {
		struct instance *instance = &event->instances[i];
		uint64_t produced = instance->ring.samples + instance->ring.lost;

		busiest = MAX(busiest, produced - instance->produced);
		instance->produced = produced;
	}
	return busiest;
}

static uint64_t steered_period(const struct open_event *event, uint64_t samples,
			       uint64_t elapsed_nsec)
{
	double wanted = (double)event->steered_rate * elapsed_nsec / NSEC_PER_SEC;
	double ratio = MAX(samples / wanted, 1.0 / STEER_STEP_DOWN);
	double period = MAX(event->period * ratio, (double)event->info.period / STEER_RANGE_DOWN);

	/* Leave alone what is near enough, and what is too short a time to judge by. */
	if ((ratio > 0.8 && ratio < 1.25) || (wanted < 4 && samples < 8))
		return event->period;
	return roundup((uint64_t)MIN(period, STEER_PERIOD_MAX), IBS_PERIOD_STEP);
}

int event_set_adjust(struct event_set *set, uint64_t elapsed_nsec, struct error *err)
{
	for (size_t i = 0; i < set->n_events; i++) {
		struct open_event *event = set->events[i];
		uint64_t samples = take_busiest(event), period;

		if (event->steered_rate == 0 || !set->enabled || elapsed_nsec == 0)
			continue;
		period = steered_period(event, samples, elapsed_nsec);
		for (size_t j = 0; period != event->period && j < event->n_instances; j++) {
			int r = set->kernel.ioctl(set->kernel.userdata, event->instances[j].ring.fd,
						  PERF_EVENT_IOC_PERIOD, (uintptr_t)&period);

			if (r < 0)
				return error_set(err, r, "Cannot change the period of %s: %s",
						 event->info.name, strerror(-r));
		}
		event->period = period;
	}
	return 0;
}
