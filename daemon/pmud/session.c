#include "pmud/session.h"

#include <systemd/sd-id128.h>

#include "base/clock.h"
#include "pmud/committer.h"
#include "pmud/report.h"
#include "pmud/settings.h"
#include "pmud/window-clock.h"

#define REVIEW_NSEC (NSEC_PER_SEC / 2) /* at most this often; nothing wakes for it */
#define CPU_CHECK_NSEC (3 * NSEC_PER_SEC)
#define REOPEN_PATIENCE_NSEC NSEC_PER_SEC
#define PATIENCE_NSEC (10 * NSEC_PER_SEC) /* for a binary that samples wait for */
#define CLOSED_MAX 128
/* A CPU can go offline while its events are being opened. */
#define REOPEN_ATTEMPTS 3

struct session {
	struct session_options options;
	struct governor governor;
	struct total_row totals[STREAM_MEMORY + 1];
	uint64_t reviewed;
	uint64_t cpus_checked;
	int broken; /* why there are no events any more, or 0 */
	struct error breakage;
	struct sampler *sampler;
	struct store_keeper *store;
	struct committer *committer;
	sd_event_source *records;
	sd_event_source *window_end;
	struct window_clock clock;
	/* Oldest first. The first still waits for a binary, or it would have been handed over. */
	struct closed_window {
		struct window *window;
		uint64_t time;
	} closed[CLOSED_MAX];
	size_t n_closed;
	uint64_t started;
	uint64_t cpu_usec_before;
};

static void session_free(struct session *session)
{
	sd_event_source_disable_unref(session->records);
	sd_event_source_disable_unref(session->window_end);
	if (session->committer)
		(void)committer_finish(session->committer, NULL);
	store_keeper_closep(&session->store);
	sampler_free(session->sampler);
	governor_deinit(&session->governor);
	free(session);
}

DEFINE_CLEANUP(struct session, session_free)

static char *make_report(struct session *session)
{
	struct report_facts facts = {
		.sampler = session->sampler,
		.governor = &session->governor,
		.totals = session->totals,
		.no_bpf_reason = session->options.copier ? NULL : session->options.no_bpf_reason,
		.elapsed_usec = (monotonic_nsec() - session->started) / NSEC_PER_USEC,
		.cpu_usec = report_cpu_usec() - session->cpu_usec_before +
			    governor_bpf_nsec(&session->governor) / NSEC_PER_USEC,
		.lost_windows = session->committer ? committer_lost_windows(session->committer) : 0,
	};

	return report_format(&facts);
}

static uint64_t due_usec(const struct session *session)
{
	return howmany(session->clock.due.monotonic, NSEC_PER_USEC);
}

static void add_totals(struct session *session, const struct window *window)
{
	for (size_t i = 0; i < window->origin->n_events; i++) {
		enum stream stream = event_set_event(sampler_events(session->sampler), i)->stream;
		const struct total_row *more = &window->totals[i];

		if (stream > STREAM_MEMORY)
			continue;
		session->totals[stream].count += more->count;
		session->totals[stream].lost += more->lost;
		session->totals[stream].dropped += more->dropped;
		session->totals[stream].overflowed += more->overflowed;
	}
}

static void hand_over(struct session *session)
{
	struct closed_window *first = session->closed;
	uint64_t patience = PATIENCE_NSEC + (session->options.pid ? JIT_COMMAND_PATIENCE_NSEC : 0);

	if (session->n_closed == CLOSED_MAX ||
	    (session->n_closed > 0 && monotonic_nsec() - first->time > patience))
		sampler_stop_waiting(session->sampler);
	while (session->n_closed > 0 && first->window->n_waiting == 0) {
		add_totals(session, first->window);
		committer_submit(session->committer, first->window, make_report(session));
		memmove(first, first + 1, --session->n_closed * sizeof(*first));
	}
}

static void take_window(struct session *session, struct moment now)
{
	struct window *window = sampler_take_window(session->sampler);

	/* Without memory for the next window, this one stays open and the timer fires again. */
	if (window) {
		window_clock_close(&session->clock, now, &window->start, &window->end);
		session->closed[session->n_closed++] =
			(struct closed_window){ window, now.monotonic };
		(void)sd_event_source_set_time(session->window_end, due_usec(session));
	}
	hand_over(session);
}

static void close_window(struct session *session, struct moment now)
{
	sampler_dispatch(session->sampler, MIN(now.monotonic, session->clock.due.monotonic));
	take_window(session, now);
}

void session_flush(struct session *session)
{
	close_window(session, moment_now());
}

static int on_window_end(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata)
{
	session_flush(userdata);
	return 0;
}

static void stop_events(struct session *session, uint64_t patience_nsec)
{
	struct moment now = moment_now();

	if (now.monotonic > session->clock.due.monotonic)
		close_window(session, now);
	sampler_stop(session->sampler, patience_nsec);
	take_window(session, now);
}

static int open_events(struct session *session, struct pace pace, struct error *err)
{
	CLEANUP(settings_deinit) struct settings settings = { 0 };
	const struct session_options *options = &session->options;
	int r = settings_init(options->config, &settings, err);

	if (r < 0)
		return r;
	settings_apply_pace(&settings, options->config, pace);
	settings.sampler.events.pid = options->pid;
	settings.sampler.events.copier = options->copier;
	settings.sampler.events.bells = options->watch;
	settings.sampler.events.kernel = options->kernel;
	/* What the plan has to say was said the first time. */
	if (session->sampler)
		return sampler_reopen(session->sampler, &settings.sampler.events, err);

	settings.sampler.programs = options->programs;
	settings.sampler.watch = options->watch;
	settings.sampler.exclusion = options->exclusion;
	settings.sampler.events.notifier = options->notifier;
	/* For one command, which any user may record, the cache is too slight to mention. */
	settings.sampler.loader.notifier = options->pid == 0 ? options->notifier : NULL;
	return sampler_new(&settings.sampler, &session->sampler, err);
}

/* Opens the events at that pace, or without a boost that the kernel refuses. */
static int open_events_at(struct session *session, struct pace *pace, struct error *err)
{
	int r = open_events(session, *pace, err);

	if (r >= 0 || pace->boost_frequency == 0)
		return r;
	governor_refuse(&session->governor, err->message);
	pace->boost_frequency = 0;
	return open_events(session, *pace, err);
}

static int start_events(struct session *session, struct pace pace, struct error *err)
{
	int r = sampler_start(session->sampler, err);

	window_clock_start(&session->clock, session->options.config->sampling.window, moment_now());
	governor_adopt(&session->governor, pace);
	sampler_set_frugal(session->sampler, pace.slowdown > 1);
	session->cpus_checked = monotonic_nsec();
	return r;
}

/* Rates, the PMU and the set of CPUs all change this one way. It leaves a gap of milliseconds. */
static int reopen_events(struct session *session, struct pace pace, struct error *err)
{
	bool changes = !pace_equal(pace, session->governor.pace);
	int r = -EAGAIN;

	stop_events(session, REOPEN_PATIENCE_NSEC);
	for (int attempt = 0; r < 0 && attempt < REOPEN_ATTEMPTS; attempt++) {
		r = open_events_at(session, &pace, err);
		if (r >= 0)
			r = start_events(session, pace, err);
	}
	if (r < 0)
		return r;

	struct error line = governor_describe(&session->governor);

	if (changes)
		notify(session->options.notifier, "%s",
		       *line.message ? line.message : "Sampling as configured again");
	else
		notify(session->options.notifier,
		       "A CPU went or came; sampling all that are online");
	(void)sd_event_source_set_time(session->window_end, due_usec(session));
	return 0;
}

static int review(struct session *session, struct error *err)
{
	struct governor *governor = &session->governor;
	uint64_t now = monotonic_nsec();
	bool checks_cpus = now - session->cpus_checked >= CPU_CHECK_NSEC;

	if (session->options.pid != 0 || now - session->reviewed < REVIEW_NSEC)
		return 0;
	session->reviewed = now;
	if (checks_cpus)
		session->cpus_checked = now;

	governor->in_upkeep = !committer_upkeep_time(session->committer, &governor->upkeep_nsec);

	struct pace pace = governor_decide(governor);
	bool reopens = !pace_equal(pace, governor->pace) ||
		       (checks_cpus && event_set_is_stale(sampler_events(session->sampler)));
	int r = reopens ? reopen_events(session, pace, err) : 0;

	if (r < 0 || (!reopens && governor->answered == governor->request.serial))
		return r;
	governor->answered = governor->request.serial;
	committer_submit(session->committer, NULL, make_report(session));
	return 0;
}

static int on_records(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
		      void *userdata)
{
	struct session *session = userdata;

	sampler_dispatch(session->sampler, session->clock.due.monotonic);
	hand_over(session);
	session->broken = review(session, &session->breakage);
	return session->broken ? sd_event_exit(sd_event_source_get_event(source), EXIT_FAILURE) : 0;
}

static int open_store(struct session *session, struct error *err)
{
	const struct config *config = session->options.config;
	bool is_daemon = session->options.pid == 0;
	struct committer_options options = {
		.run = { .kind = is_daemon ? RUN_DAEMON : RUN_RECORD,
			 .label = session->options.label },
		.notifier = session->options.notifier,
	};
	sd_id128_t id;
	int r = sd_id128_randomize(&id);

	if (r < 0)
		return error_set(err, r, "Cannot make an id for this run: %s", strerror(-r));
	memcpy(options.run.id.bytes, id.bytes, sizeof(id.bytes));
	if (is_daemon)
		options.limits = settings_store_limits(config);

	struct store_keeper_options keeping = {
		.path = config->store.path,
		.role = options.run.kind,
		.limits = options.limits,
		.notifier = options.notifier,
	};

	r = store_keeper_open(&keeping, &session->store, err);
	if (r < 0)
		return r;

	AUTO_FREE char *report = make_report(session);

	options.store = session->store;
	options.run.report = report;
	return committer_start(&options, &session->committer, err);
}

static int join_loop(struct session *session, sd_event *loop)
{
	int r = sd_event_add_io(loop, &session->records, sampler_fd(session->sampler), EPOLLIN,
				on_records, session);

	if (r >= 0)
		r = sd_event_add_time(loop, &session->window_end, CLOCK_MONOTONIC,
				      due_usec(session), USEC_PER_MSEC, on_window_end, session);
	return r < 0 ? r : sd_event_source_set_enabled(session->window_end, SD_EVENT_ON);
}

int session_start(const struct session_options *options, sd_event *loop, struct session **ret,
		  struct error *err)
{
	CLEANUP(session_freep) struct session *session = calloc(1, sizeof(*session));
	int r;

	if (!session)
		return error_oom(err);
	session->options = *options;
	session->started = monotonic_nsec();
	session->cpu_usec_before = report_cpu_usec();

	governor_init(&session->governor, options->config, options->copier);

	/* A pause outlasts a restart. */
	struct pace pace =
		options->pid == 0 ? governor_decide(&session->governor) : PACE_CONFIGURED;

	r = open_events_at(session, &pace, err);
	governor_adopt(&session->governor, pace);
	if (r >= 0)
		r = open_store(session, err);
	if (r >= 0)
		r = start_events(session, pace, err);
	if (r < 0)
		return r;

	r = join_loop(session, loop);
	if (r < 0)
		return error_set(err, r, "Cannot set up the event loop: %s", strerror(-r));
	*ret = TAKE_PTR(session);
	return 0;
}

const struct event_set *session_events(const struct session *session)
{
	return sampler_events(session->sampler);
}

/* Each process starts a period of its own, so one that ends within it is never sampled. */
static void tell_of_missed_time(const struct session *session)
{
	struct event_set *set = sampler_events(session->sampler);
	const struct total_row *seen = &session->totals[STREAM_CPU];
	const struct event_info *event = event_set_event(set, 0);
	struct event_totals totals;

	if (event->unit == UNIT_EVENTS || event_set_read(set, 0, &totals, NULL) < 0)
		return;

	double due = (double)totals.running_nsec / NSEC_PER_SEC * event->frequency;

	if (due >= 100 && (double)(seen->count + seen->lost) < 0.7 * due)
		notify(session->options.notifier,
		       "The samples cover only %.0f%% of the command's CPU time. Processes briefer than one period are missed%s",
		       100 * (double)seen->count / due,
		       event->attr.exclude_kernel ? ", and so is time in the kernel" : "");
}

int session_finish(struct session *session, struct error *err)
{
	if (!session->broken)
		stop_events(session, PATIENCE_NSEC);

	int r = committer_finish(TAKE_PTR(session->committer), err);

	if (session->broken)
		r = error_set(err, session->broken, "%s", session->breakage.message);
	else if (session->options.pid != 0)
		tell_of_missed_time(session);
	session_free(session);
	return r;
}
