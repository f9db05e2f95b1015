#include "collect/sampler.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "collect/meter.h"

/* Soon enough to catch the files of a process that lives 20 ms, late enough to batch its records.
 */
#define SIDE_BAND_PAUSE_NSEC (5 * NSEC_PER_MSEC)
#define FRUGAL_PAUSE_NSEC (40 * NSEC_PER_MSEC)
#define SWEEP_NSEC NSEC_PER_SEC
/* The same after a round with fewer samples than this, and no new process. */
#define IDLE_SWEEP_NSEC (3 * NSEC_PER_SEC)
#define IDLE_SAMPLES 8
#define REST_NSEC (60 * NSEC_PER_SEC)
/* A side-band ring with less room than its largest record may have lost some. */
#define SIDE_BAND_RECORD_MAX (PATH_MAX + 256)

/* For one CPU and window. Distinct stacks grow with the rate, so higher ones get more room. */
#define ENTRIES_MAX 524288
#define STACK_BYTES_LEAST (32 * MIB)
#define STACK_BYTES_MOST (128 * MIB)
#define STACK_BYTES_PER_HZ (16 * KIB)

/* A ring, and the time of its next record. */
struct source {
	uint64_t time;
	struct ring *ring;
	bool was_full;
};

/* A heap with the earliest record on top. */
struct merge {
	struct source *sources;
	size_t count;
};

struct sampler {
	struct event_set *set;
	struct origin *origin;
	struct loader *loader;
	struct collector *collector;
	struct jit *jit;
	struct meter *meter;
	struct ring_scratch *scratch;
	struct record_format side_band_format;
	struct source *heap; /* room for all rings */
	size_t n_side_band;  /* the first of them */
	const struct exclusion *exclusion;
	struct bpf_programs *programs;
	const struct process_watch *watch;
	bool per_task;

	int wake_fd;      /* epoll: the sample rings, the loader, the timer and side_band_fd */
	int side_band_fd; /* epoll: the side-band rings, or their bells */
	int timer_fd;
	uint64_t pause_nsec;
	uint64_t pause_ended;
	bool side_band_paused;
	bool is_calm; /* the watch wakes the reader instead of the side band */
	bool watch_paused;
	bool in_storm; /* a record came right after a pause, so pauses follow one another */
	bool loader_paused;
	bool loss_foreseen; /* the next LOST record has been acted on */

	uint64_t horizon; /* the records up to then have been taken */
	uint64_t swept;
	uint64_t rested;
	uint64_t window_opened;
	uint64_t side_band_lost;
};

/* ---- Rounds ---- */

static void take_sample(struct sampler *sampler, size_t event, const struct ring_entry *entry)
{
	struct sample sample;

	if (sample_decode(&sampler->origin->events[event].format, entry->record,
			  entry->record->size, &sample) < 0) {
		collector_totals(sampler->collector, event)->lost++;
		return;
	}
	collector_add_sample(sampler->collector, event, &sample, entry->record,
			     entry->has_stack ? &entry->stack : NULL);
}

static void take_notice(struct sampler *sampler, size_t event,
			const struct perf_event_header *record)
{
	struct total_row *total = collector_totals(sampler->collector, event);
	struct sideband notice;

	if (sideband_decode(&sampler->origin->events[event].format, record, record->size, &notice) <
	    0)
		return;
	if (notice.kind == SIDEBAND_THROTTLE)
		total->throttled++;
	else if (notice.kind == SIDEBAND_LOST_SAMPLES)
		total->lost += notice.lost;
}

static void take_side_band(struct sampler *sampler, const struct perf_event_header *record)
{
	struct sideband sideband;

	if (sideband_decode(&sampler->side_band_format, record, record->size, &sideband) < 0)
		return;
	if (sideband.kind == SIDEBAND_LOST) {
		sampler->side_band_lost += sideband.lost;
		if (!sampler->loss_foreseen)
			collector_missed_sideband(sampler->collector);
		sampler->loss_foreseen = false;
	} else {
		collector_add_sideband(sampler->collector, &sideband);
		jit_add_sideband(sampler->jit, collector_processes(sampler->collector), &sideband);
	}
}

static void take_record(struct sampler *sampler, struct ring *ring)
{
	struct ring_entry entry;

	ring_take(ring, sampler->scratch, &entry);
	if (ring->event == RING_SIDE_BAND)
		take_side_band(sampler, entry.record);
	else if (entry.record->type == PERF_RECORD_SAMPLE)
		take_sample(sampler, ring->event, &entry);
	else
		take_notice(sampler, ring->event, entry.record);
	ring_publish(ring);
}

static void advance_jit(struct sampler *sampler, enum jit_haste haste)
{
	jit_advance(sampler->jit, haste == JIT_FINAL ? UINT64_MAX : sampler->horizon, haste,
		    collector_is_waiting(sampler->collector));
}

static void sift_down(struct source *heap, size_t count, size_t at)
{
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		if (child + 1 < count && heap[child + 1].time < heap[child].time)
			child++;
		if (heap[at].time <= heap[child].time)
			break;

		struct source parent = heap[at];

		heap[at] = heap[child];
		heap[child] = parent;
	}
}

/* Merges the rings from `first` up to `past`. */
static struct merge gather_sources(struct sampler *sampler, size_t first, size_t past,
				   uint64_t limit)
{
	struct merge merge = { .sources = sampler->heap + first };

	for (size_t i = first; i < past; i++) {
		struct source source = { .ring = event_set_ring(sampler->set, i) };
		struct ring *ring = source.ring;

		ring_snapshot(ring);
		source.was_full = ring->event == RING_SIDE_BAND &&
				  ring->head - ring->tail + SIDE_BAND_RECORD_MAX > ring->size;
		if (ring_peek(ring, &source.time) && source.time <= limit)
			merge.sources[merge.count++] = source;
	}
	for (size_t i = merge.count / 2; i-- > 0;)
		sift_down(merge.sources, merge.count, i);
	return merge;
}

/* Takes the earliest record, and those of its ring that come before the time `until`. */
static void take_run(struct sampler *sampler, struct merge *merge, uint64_t until, uint64_t limit)
{
	struct source *top = merge->sources;
	bool more;

	do {
		take_record(sampler, top->ring);
		more = ring_peek(top->ring, &top->time) && top->time <= limit;
	} while (more && top->time < until);

	/* The kernel only tells of a loss later, too late for the samples after it. */
	if (!more && top->was_full) {
		collector_missed_sideband(sampler->collector);
		sampler->loss_foreseen = true;
	}
	if (!more)
		*top = merge->sources[--merge->count];
	sift_down(merge->sources, merge->count, 0);
}

/*
 * The clock is read before the rings, and that is all the ordering that is needed: the kernel
 * writes an mmap, fork or exec record before the task can run the code that it tells of.
 *
 * Between two such records, samples need no order. So each ring's are taken together, while its
 * CPU's table is in the cache.
 */
static void run_round(struct sampler *sampler, uint64_t limit)
{
	if (sampler->watch)
		sampler->watch->deliver(sampler->watch->userdata,
					collector_processes(sampler->collector));

	size_t n_rings = event_set_ring_count(sampler->set);
	struct merge changes = gather_sources(sampler, 0, sampler->n_side_band, limit);
	struct merge samples = gather_sources(sampler, sampler->n_side_band, n_rings, limit);

	while (changes.count > 0 || samples.count > 0) {
		uint64_t next_change = changes.count > 0 ? changes.sources->time : UINT64_MAX;

		if (samples.count > 0 &&
		    (changes.count == 0 || samples.sources->time < next_change))
			take_run(sampler, &samples, next_change, limit);
		else
			take_run(sampler, &changes, 0, limit);
	}
	process_table_retire_notes(collector_processes(sampler->collector), limit);
	collector_end_round(sampler->collector);
	sampler->horizon = limit;
	advance_jit(sampler, JIT_STEADY);
	if (limit >= sampler->swept + SWEEP_NSEC) {
		process_table_sweep(collector_processes(sampler->collector), limit);
		sampler->swept = limit;
		sampler->loss_foreseen = false;
	}
}

/* ---- Waking ---- */

static int watch(int epoll, int operation, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.fd = fd };

	return epoll_ctl(epoll, operation, fd, &event) < 0 ? negative_errno() : 0;
}

static void set_timer(struct sampler *sampler, uint64_t nsec)
{
	struct itimerspec timer = { .it_value = { nsec / NSEC_PER_SEC, nsec % NSEC_PER_SEC } };

	/* This also clears an expiry. It cannot fail with a valid descriptor and time. */
	(void)timerfd_settime(sampler->timer_fd, 0, &timer, NULL);
}

/* The ring of a command that has ended would be ready for ever. */
static void drop_hung_up(int epoll)
{
	struct epoll_event events[64];
	int count = epoll_wait(epoll, events, ARRAY_SIZE(events), 0);

	for (int i = 0; i < count; i++)
		if (events[i].events & EPOLLHUP)
			(void)watch(epoll, EPOLL_CTL_DEL, events[i].data.fd, 0);
}

static void pause_fd(struct sampler *sampler, int fd, bool *paused, bool pause)
{
	if (pause != *paused)
		(void)watch(sampler->wake_fd, EPOLL_CTL_MOD, fd, pause ? 0 : EPOLLIN);
	*paused = pause;
}

static uint64_t side_band_position(struct sampler *sampler)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < sampler->n_side_band; i++)
		sum += event_set_ring(sampler->set, i)->head;
	return sum;
}

static bool has_side_band(struct sampler *sampler)
{
	for (size_t i = 0; i < sampler->n_side_band; i++) {
		struct ring *ring = event_set_ring(sampler->set, i);

		ring_snapshot(ring);
		if (ring->head != ring->tail)
			return true;
	}
	return false;
}

/*
 * A new process writes several records, so after the first a timer takes the place of a wake-up for
 * each. Waking is most of what the reader costs, so one pause is all that a lone process gets.
 */
static void pace_side_band(struct sampler *sampler, bool changed, uint64_t now)
{
	bool *paused = &sampler->side_band_paused;

	/* The bells are paused while calm, and the records that they missed are a process's first.
	 */
	if (sampler->watch) {
		bool was_calm = sampler->is_calm;

		sampler->is_calm =
			!process_table_is_alert(collector_processes(sampler->collector), now);
		pause_fd(sampler, sampler->watch->fd, &sampler->watch_paused, !sampler->is_calm);
		if (sampler->is_calm || was_calm) {
			pause_fd(sampler, sampler->side_band_fd, paused, true);
			return;
		}
	}
	if (!changed || !*paused)
		sampler->in_storm = changed && now - sampler->pause_ended < sampler->pause_nsec;

	bool pause = changed && (!*paused || sampler->in_storm);

	if (*paused && !pause)
		sampler->pause_ended = now;
	pause_fd(sampler, sampler->side_band_fd, paused, pause);
	/* That polled the rings, which uses their wake-ups up. */
	if (!pause && has_side_band(sampler))
		pause_fd(sampler, sampler->side_band_fd, paused, true);
}

static uint64_t stored_samples(struct sampler *sampler)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < sampler->origin->n_events; i++)
		sum += collector_totals(sampler->collector, i)->count;
	return sum;
}

void sampler_dispatch(struct sampler *sampler, uint64_t limit)
{
	uint64_t position = side_band_position(sampler), samples = stored_samples(sampler);

	/* Polling a ring uses its wake-up up, so this comes before the round. */
	if (sampler->per_task) {
		drop_hung_up(sampler->wake_fd);
		drop_hung_up(sampler->side_band_fd);
	}
	/* The loader's answers wake nobody unless a sample waits for them. */
	if (sampler->loader_paused)
		collector_end_round(sampler->collector);

	struct ring *bell;

	for (size_t i = 0; !sampler->is_calm && (bell = event_set_bell(sampler->set, i)); i++)
		ring_skip(bell);

	uint64_t now = monotonic_nsec();

	run_round(sampler, MIN(now, limit));

	bool changed = side_band_position(sampler) != position;
	bool waiting = collector_is_waiting(sampler->collector);

	pace_side_band(sampler, changed, now);

	bool idle = (!changed || sampler->is_calm) && !waiting && !jit_is_waiting(sampler->jit) &&
		    stored_samples(sampler) - samples < IDLE_SAMPLES;

	pause_fd(sampler, loader_fd(sampler->loader), &sampler->loader_paused, !waiting);
	if (sampler->side_band_paused && !sampler->is_calm)
		set_timer(sampler, sampler->pause_nsec);
	else
		set_timer(sampler, idle ? IDLE_SWEEP_NSEC : SWEEP_NSEC);
}

static int watch_own(struct sampler *sampler)
{
	sampler->wake_fd = epoll_create1(EPOLL_CLOEXEC);
	sampler->side_band_fd = epoll_create1(EPOLL_CLOEXEC);
	sampler->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (sampler->wake_fd < 0 || sampler->side_band_fd < 0 || sampler->timer_fd < 0)
		return negative_errno();

	int own[] = { sampler->side_band_fd, sampler->timer_fd, loader_fd(sampler->loader),
		      jit_fd(sampler->jit) };
	int r = 0;

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(own); i++)
		r = watch(sampler->wake_fd, EPOLL_CTL_ADD, own[i], EPOLLIN);
	if (r == 0 && sampler->watch)
		r = watch(sampler->wake_fd, EPOLL_CTL_ADD, sampler->watch->fd, EPOLLIN);
	return r;
}

/* Adds the rings to their epoll sets, or removes them. Returns the last failure. */
static int watch_rings(struct sampler *sampler, int operation)
{
	const struct ring *ring;
	int r = 0;

	for (size_t i = 0; i < event_set_ring_count(sampler->set); i++) {
		ring = event_set_ring(sampler->set, i);

		bool is_prompt = ring->event == RING_SIDE_BAND && !sampler->watch;

		r = watch(is_prompt ? sampler->side_band_fd : sampler->wake_fd, operation, ring->fd,
			  EPOLLIN)
			    ?: r;
	}
	for (size_t i = 0; (ring = event_set_bell(sampler->set, i)); i++)
		r = watch(sampler->side_band_fd, operation, ring->fd, EPOLLIN) ?: r;
	return r;
}

void sampler_set_frugal(struct sampler *sampler, bool frugal)
{
	sampler->pause_nsec = frugal ? FRUGAL_PAUSE_NSEC : SIDE_BAND_PAUSE_NSEC;
	process_table_set_frugal(collector_processes(sampler->collector), frugal);
}

int sampler_fd(const struct sampler *sampler)
{
	return sampler->wake_fd;
}

/* ---- Life ---- */

static struct table_limits limits_for(const struct event_set *set)
{
	uint64_t bytes = STACK_BYTES_LEAST;

	for (size_t i = 0; i < event_set_count(set); i++)
		if (event_set_event(set, i)->stack != EVENT_STACK_NONE)
			bytes = MAX(bytes, event_set_event(set, i)->frequency * STACK_BYTES_PER_HZ);
	return (struct table_limits){ ENTRIES_MAX, MIN(bytes, STACK_BYTES_MOST) };
}

static int prepare_collector(struct sampler *sampler, const struct notifier *notifier)
{
	struct collector_options options = {
		.origin = sampler->origin,
		.files = {
			.loader = sampler->loader,
			.host_mount = sampler->per_task ? 0 : located_host_mount(),
			.familiar = sampler->watch ? sampler->watch->familiar : NULL,
		},
		.limits = limits_for(sampler->set),
		.exclusion = sampler->exclusion,
		.jit.live = sampler->jit,
		.programs = sampler->programs,
		.data_mappings = event_set_stream(sampler->set, STREAM_MEMORY)->available,
		.notifier = notifier,
	};

	if (sampler->per_task && event_set_ring(sampler->set, 0)->attr->exclude_kernel) {
		notify(notifier,
		       "Time in the kernel is not sampled: that needs CAP_PERFMON, or kernel.perf_event_paranoid=1");
		options.notifier = NULL;
	}

	for (size_t i = 0; i < event_set_ring_count(sampler->set); i++)
		options.n_tables =
			MAX(options.n_tables, (size_t)event_set_ring(sampler->set, i)->cpu + 1);
	if (sampler->collector)
		return collector_change_origin(sampler->collector, options.origin,
					       options.n_tables);
	return collector_new(&options, &sampler->collector);
}

static void close_events(struct sampler *sampler)
{
	if (sampler->set) {
		/* A helper that is just starting shares the descriptors, and would keep them
		 * watched. */
		(void)watch_rings(sampler, EPOLL_CTL_DEL);
		event_set_free(TAKE_PTR(sampler->set));
	}
	meter_free(TAKE_PTR(sampler->meter));
	origin_unref(TAKE_PTR(sampler->origin));
	free(TAKE_PTR(sampler->heap));
}

static bool copier_sees_all_samples(const struct event_set *set)
{
	for (size_t i = 0; i < event_set_count(set); i++) {
		const struct event_info *event = event_set_event(set, i);

		if (event->stream != STREAM_COUNTER && event->stack != EVENT_STACK_COPIER)
			return false;
	}
	return true;
}

/* Makes all that depends on sampler->set. */
static int adopt_events(struct sampler *sampler, const struct notifier *notifier, struct error *err)
{
	sampler->side_band_format = record_format_make(event_set_ring(sampler->set, 0)->attr);
	sampler->n_side_band = 0;
	for (size_t i = 0; i < event_set_ring_count(sampler->set); i++)
		sampler->n_side_band += event_set_ring(sampler->set, i)->event == RING_SIDE_BAND;
	sampler->heap = calloc(event_set_ring_count(sampler->set), sizeof(*sampler->heap));
	if (!sampler->heap || origin_from_machine(sampler->set, &sampler->origin) < 0 ||
	    prepare_collector(sampler, notifier) < 0)
		return error_oom(err);
	process_table_expect_uids(collector_processes(sampler->collector),
				  copier_sees_all_samples(sampler->set));

	int r = watch_rings(sampler, EPOLL_CTL_ADD);

	return r < 0 ? error_set(err, r, "Cannot wait for samples: %s", strerror(-r)) : 0;
}

int sampler_new(const struct sampler_options *options, struct sampler **ret, struct error *err)
{
	CLEANUP(sampler_freep) struct sampler *sampler = calloc(1, sizeof(*sampler));
	int r;

	if (!sampler)
		return error_oom(err);
	sampler->wake_fd = sampler->side_band_fd = sampler->timer_fd = -1;
	sampler->exclusion = options->exclusion;
	sampler->programs = options->programs;
	sampler->watch = options->watch;
	sampler->per_task = options->events.pid != 0;
	sampler->pause_nsec = SIDE_BAND_PAUSE_NSEC;
	if (ring_scratch_new(&sampler->scratch) < 0)
		return error_oom(err);

	r = event_set_open(&options->events, &sampler->set, err);
	if (r >= 0)
		r = loader_new(&options->loader, &sampler->loader, err);
	if (r < 0)
		return r;
	r = jit_new(sampler->per_task, &sampler->jit) ?: watch_own(sampler);
	if (r < 0)
		return error_set(err, r, "Cannot wait for samples: %s", strerror(-r));
	r = adopt_events(sampler, options->events.notifier, err);
	if (r < 0)
		return r;
	*ret = TAKE_PTR(sampler);
	return 0;
}

int sampler_reopen(struct sampler *sampler, const struct event_options *options, struct error *err)
{
	close_events(sampler);

	int r = event_set_open(options, &sampler->set, err);

	return r < 0 ? r : adopt_events(sampler, options->notifier, err);
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	jit_free(sampler->jit);
	collector_free(sampler->collector);
	close_events(sampler);
	closep(&sampler->wake_fd);
	closep(&sampler->side_band_fd);
	closep(&sampler->timer_fd);
	loader_freep(&sampler->loader);
	ring_scratch_freep(&sampler->scratch);
	free(sampler);
}

int sampler_start(struct sampler *sampler, struct error *err)
{
	int r = 0;

	if (!sampler->per_task) {
		r = event_set_enable_side_band(sampler->set, true, err);
		if (r < 0)
			return r;
		process_table_scan(collector_processes(sampler->collector));
	}
	if (meter_new(sampler->set, sampler->per_task, &sampler->meter) < 0)
		return error_oom(err);
	if (!sampler->per_task)
		r = event_set_enable(sampler->set, true, err);
	sampler->window_opened = monotonic_nsec();
	set_timer(sampler, SWEEP_NSEC);
	return r;
}

void sampler_stop(struct sampler *sampler, uint64_t patience_nsec)
{
	struct pollfd answers[] = {
		{ .fd = loader_fd(sampler->loader), .events = POLLIN },
		{ .fd = jit_fd(sampler->jit), .events = POLLIN },
	};

	/* Should an event go on, its samples after this round are simply never read. */
	(void)event_set_enable(sampler->set, false, NULL);
	run_round(sampler, monotonic_nsec());

	uint64_t now = monotonic_nsec(), deadline = now + patience_nsec;

	for (; now < deadline; now = monotonic_nsec()) {
		advance_jit(sampler, JIT_FINAL);
		if (!collector_is_waiting(sampler->collector) && !jit_is_waiting(sampler->jit))
			break;
		(void)poll(answers, ARRAY_SIZE(answers), (deadline - now) / NSEC_PER_MSEC + 1);
		collector_end_round(sampler->collector);
	}
	sampler_stop_waiting(sampler);
}

void sampler_stop_waiting(struct sampler *sampler)
{
	collector_stop_waiting(sampler->collector);
	jit_stop_waiting(sampler->jit);
}

struct window *sampler_take_window(struct sampler *sampler)
{
	struct window *window = collector_take_window(sampler->collector);
	uint64_t now = monotonic_nsec();

	if (!window)
		return NULL;
	meter_read(sampler->meter, window);
	advance_jit(sampler, JIT_NOW);
	/* A period that cannot be changed stays as it is, and samples tell their own. */
	(void)event_set_adjust(sampler->set, now - sampler->window_opened, NULL);
	sampler->window_opened = now;
	if (now - sampler->rested >= REST_NSEC) {
		loader_rest(sampler->loader);
		sampler->rested = now;
	}
	return window;
}

struct event_set *sampler_events(const struct sampler *sampler)
{
	return sampler->set;
}

struct sampler_stats sampler_stats(const struct sampler *sampler)
{
	return (struct sampler_stats){
		.collector = collector_stats(sampler->collector),
		.loader = loader_stats(sampler->loader),
		.jit = jit_stats(sampler->jit),
		.side_band_lost = sampler->side_band_lost,
	};
}
