#include "collect/collector.h"

#include "base/quota.h"
#include "collect/fold.h"

#define WAITING_BYTES_MAX (64 * MIB)

/* A sample with copies of all that it points to, and its process as it was at the time. */
struct waiting {
	struct waiting *next;
	size_t size;
	size_t event;
	struct window *window;             /* that of its own time, open or closed */
	const struct mapped_file *awaited; /* kept alive by the address space */
	struct running running;
	struct sample sample;
	struct stack_copy copy;
	bool has_copy;
	uint64_t registers[STACK_REGISTER_COUNT];
	uint8_t bytes[]; /* the record, then the copier's stack and Python frames */
};

struct collector {
	struct collector_options options;
	struct locator locator;
	struct process_table *processes;
	struct folder *folder;
	struct window *window;
	struct waiting *waiting;    /* in no order, since sums have none */
	struct quota waiting_bytes; /* by pid */
	struct collector_stats stats;
	/* Who took the last sample, until the process table is next used. */
	struct {
		struct running running;
		struct runner {
			uint64_t cgroup;
			uint32_t pid, tid, uid;
			bool is_valid;
		} key;
	} last;
};

int collector_new(const struct collector_options *options, struct collector **ret)
{
	CLEANUP(collector_freep) struct collector *collector = calloc(1, sizeof(*collector));

	if (!collector)
		return -ENOMEM;
	collector->options = *options;
	collector->waiting_bytes = quota_make(WAITING_BYTES_MAX);
	if (locator_init(&collector->locator, &options->files, options->programs,
			 options->notifier) < 0)
		return -ENOMEM;

	struct process_options processes = {
		.files = &collector->locator.files,
		.live = collector->locator.live,
		.unmarked_execs = options->unmarked_execs,
		.data_mappings = options->data_mappings,
	};

	collector->folder = folder_new();
	collector->window = window_new(options->origin, options->n_tables);
	if (!collector->folder || !collector->window ||
	    process_table_new(&processes, &collector->processes) < 0)
		return -ENOMEM;
	*ret = TAKE_PTR(collector);
	return 0;
}

/* Unlinks and frees the sample that `link` points to. */
static void release_waiting(struct collector *collector, struct waiting **link)
{
	struct waiting *waiting = *link;

	*link = waiting->next;
	quota_return(&collector->waiting_bytes, waiting->sample.pid, waiting->size);
	identity_unref(waiting->running.identity);
	address_space_unref(waiting->running.space);
	free(waiting);
}

void collector_free(struct collector *collector)
{
	if (!collector)
		return;
	while (collector->waiting)
		release_waiting(collector, &collector->waiting);
	quota_deinit(&collector->waiting_bytes);
	window_free(collector->window);
	folder_free(collector->folder);
	process_table_free(collector->processes);
	locator_deinit(&collector->locator);
	free(collector);
}

struct process_table *collector_processes(struct collector *collector)
{
	collector->last.key.is_valid = false;
	return collector->processes;
}

struct total_row *collector_totals(struct collector *collector, size_t event)
{
	return &collector->window->totals[event];
}

void collector_add_sideband(struct collector *collector, const struct sideband *record)
{
	bool maps_kernel = record->kind == SIDEBAND_MMAP && record->mmap.kernel;

	if (maps_kernel || record->kind == SIDEBAND_KSYMBOL)
		folder_forget(collector->folder);
	if (maps_kernel)
		locator_map_kernel(&collector->locator, &record->mmap);
	else if (record->kind == SIDEBAND_KSYMBOL)
		bpf_programs_set(
			collector->locator.programs, record->ksymbol.address, record->ksymbol.size,
			record->ksymbol.removed ? NULL : record->ksymbol.name, record->time);
	else
		process_table_apply(collector_processes(collector), record);
}

void collector_missed_sideband(struct collector *collector)
{
	process_table_forget(collector_processes(collector));
	bpf_programs_doubt(collector->locator.programs);
}

static struct observation observe(const struct collector *collector, size_t event,
				  const struct sample *sample, const struct stack_copy *copy)
{
	return (struct observation){
		.event = &collector->options.origin->events[event],
		.sample = sample,
		.copy = copy,
		.machine = collector->options.origin->machine,
	};
}

/* NULL, or the file that the sample must wait for. */
static __always_inline const struct mapped_file *
fold(struct collector *collector, struct window *window, const struct observation *observation,
     const struct running *running, bool idle, bool impatient)
{
	uint32_t cpu = observation->sample->cpu;
	struct cpu_table **table =
		&window->tables[cpu < window->n_tables ? cpu : cpu % window->n_tables];
	struct total_row *total = &window->totals[observation->event - window->origin->events];
	struct viewpoint view = {
		.locator = &collector->locator,
		.running = running,
		.pid = observation->sample->pid,
		.impatient = impatient,
		.jit = collector->options.jit,
		.sites = &window->jit_sites,
		.time = observation->sample->time,
	};
	enum fold_result result = FOLD_DONE;

	collector->locator.time = observation->sample->time;
	if (!*table)
		*table = cpu_table_new(&collector->options.limits);
	if (*table)
		result = fold_sample(collector->folder, *table, &view, observation, idle);
	if (result == FOLD_PENDING)
		return view.pending;
	if (*table)
		collector->stats.stack_ends[folder_stack_end(collector->folder)]++;
	total->count++;
	total->overflowed += result == FOLD_OVERFLOWED;
	return NULL;
}

static bool start_waiting(struct collector *collector, size_t event, const struct sample *sample,
			  const struct perf_event_header *record, const struct stack_copy *copy,
			  const struct running *running)
{
	size_t extent = sample_extent(sample, record, record->size);
	size_t size = sizeof(struct waiting) + extent + (copy ? copy->size + copy->python.left : 0);
	struct waiting *waiting = malloc(size);

	if (!waiting || !quota_take(&collector->waiting_bytes, sample->pid, size)) {
		free(waiting);
		return false;
	}
	*waiting = (struct waiting){
		.next = collector->waiting,
		.size = size,
		.event = event,
		.window = collector->window,
		.running = *running,
		.sample = *sample,
		.has_copy = copy,
	};
	identity_ref(running->identity);
	address_space_ref(running->space);
	sample_move(&waiting->sample, record, memcpy(waiting->bytes, record, extent));
	if (copy)
		waiting->copy = *copy;
	if (copy && copy->state == STACK_COPY_USER) {
		waiting->copy.registers =
			memcpy(waiting->registers, copy->registers, sizeof(waiting->registers));
		waiting->copy.bytes = memcpy(waiting->bytes + extent, copy->bytes, copy->size);
		waiting->copy.python.at = memcpy(waiting->bytes + extent + copy->size,
						 copy->python.at, copy->python.left);
	}
	collector->waiting = waiting;
	collector->window->n_waiting++;
	return true;
}

/* The copier has decided, unless the event has no stacks or the ring had no room for its word. */
static bool is_excluded(const struct collector *collector, const struct sample *sample,
			const struct stack_copy *copy)
{
	const struct exclusion *exclusion = collector->options.exclusion;

	if (copy && copy->state != STACK_COPY_LOST)
		return copy->state == STACK_COPY_EXCLUDED;
	return exclusion && exclusion->count > 0 &&
	       exclusion_covers(exclusion, process_table_cgroup(collector->processes, sample));
}

static const struct running *find_running(struct collector *collector, const struct sample *sample,
					  uint32_t uid)
{
	struct runner *last = &collector->last.key;

	if (!last->is_valid || last->tid != sample->tid || last->pid != sample->pid ||
	    last->cgroup != sample->cgroup || last->uid != uid) {
		collector->last.running = process_table_find(collector->processes, sample, uid);
		*last = (struct runner){ sample->cgroup, sample->pid, sample->tid, uid, true };
	}
	return &collector->last.running;
}

void collector_add_sample(struct collector *collector, size_t event, const struct sample *sample,
			  const struct perf_event_header *record, const struct stack_copy *copy)
{
	struct observation observation = observe(collector, event, sample, copy);
	bool idle = trace_is_idle(&collector->locator, &observation);

	if (idle && collector->locator.live) {
		collector_totals(collector, event)->dropped++;
		return;
	}

	const struct running *running =
		find_running(collector, sample, copy ? copy->uid : ID_UNKNOWN);

	observation.excluded = is_excluded(collector, sample, copy);
	collector->stats.mixed_registers += trace_has_mixed_registers(&observation);

	const struct mapped_file *awaited =
		fold(collector, collector->window, &observation, running, idle, !record);

	if (!awaited)
		return;
	if (record && start_waiting(collector, event, sample, record, copy, running)) {
		collector->waiting->awaited = awaited;
		return;
	}
	collector->stats.could_not_wait++;
	fold(collector, collector->window, &observation, running, idle, true);
}

static void retry_waiting(struct collector *collector, bool impatient)
{
	for (struct waiting **link = &collector->waiting; *link;) {
		struct waiting *waiting = *link;
		struct observation observation =
			observe(collector, waiting->event, &waiting->sample,
				waiting->has_copy ? &waiting->copy : NULL);

		if (impatient || !waiting->awaited->loading)
			waiting->awaited = fold(collector, waiting->window, &observation,
						&waiting->running, false, impatient);
		if (waiting->awaited) {
			link = &waiting->next;
			continue;
		}
		collector->stats.could_not_wait += impatient;
		waiting->window->n_waiting--;
		release_waiting(collector, link);
	}
	/* Their windows may be complete now. */
	folder_forget(collector->folder);
}

void collector_end_round(struct collector *collector)
{
	collector->last.key.is_valid = false;
	file_set_end_sharing(&collector->locator.files);
	if (!file_set_poll(&collector->locator.files))
		return;
	/* Files have names now that had none. */
	folder_forget(collector->folder);
	retry_waiting(collector, false);
}

bool collector_is_waiting(const struct collector *collector)
{
	return collector->waiting;
}

void collector_stop_waiting(struct collector *collector)
{
	retry_waiting(collector, true);
}

struct window *collector_take_window(struct collector *collector)
{
	struct window *next = window_new(collector->options.origin, collector->options.n_tables);
	struct window *full = collector->window;

	if (!next)
		return NULL;
	folder_forget(collector->folder);
	for (size_t i = 0; i < full->n_tables; i++)
		if (full->tables[i])
			next->tables[i] =
				cpu_table_successor(full->tables[i], &collector->options.limits);
	collector->window = next;
	locator_refresh(&collector->locator);
	return full;
}

int collector_change_origin(struct collector *collector, struct origin *origin, size_t n_tables)
{
	struct window *window = window_new(origin, n_tables);

	if (!window)
		return -ENOMEM;
	folder_forget(collector->folder);
	window_free(collector->window);
	collector->window = window;
	collector->options.origin = origin;
	collector->options.n_tables = n_tables;
	collector_missed_sideband(collector);
	return 0;
}

struct collector_stats collector_stats(const struct collector *collector)
{
	struct collector_stats stats = collector->stats;

	stats.untracked = process_table_overflows(collector->processes);
	return stats;
}
