#include "query/machines.h"

#include "base/clock.h"
#include "query/query.h"

/* Leaves room in a signed sum, as pprof has them. */
#define NANOSECONDS_MAX 0x1p62

struct census {
	struct query *query;
	const struct presence *begin; /* sorted by machine, then by time */
	const struct presence *end;
};

/* One machine's presences. */
struct machine {
	const struct presence *begin;
	const struct presence *end;
};

static struct machine machine_at(const struct census *census, const struct presence *begin)
{
	const struct presence *end = begin;

	while (end < census->end && end->machine == begin->machine)
		end++;
	return (struct machine){ begin, end };
}

#define MACHINE_FOREACH(census)                                            \
	for (struct machine machine = machine_at(census, (census)->begin); \
	     machine.begin < machine.end; machine = machine_at(census, machine.end))

#define PRESENCE_FOREACH(machine) \
	for (const struct presence *at = (machine).begin; at < (machine).end; at++)

static struct event_summary *event_at(const struct census *census, uint32_t index)
{
	return hashmap_at(&census->query->events, index);
}

/* ---- Telling machines apart ---- */

/* What is unknown comes last. */
static int compare_hosts(const void *left, const void *right, void *names)
{
	const struct host *a = dictionary_host(names, *(const uint32_t *)left);
	const struct host *b = dictionary_host(names, *(const uint32_t *)right);

	return COMPARE(b->hostname, a->hostname) ?: COMPARE(b->machine_id, a->machine_id);
}

/* A capture has no machine id, and may have no name: what is unknown tells nothing apart. */
static bool is_another(const struct host *known, const struct host *host)
{
	return (host->hostname != 0 && host->hostname != known->hostname) ||
	       (host->machine_id != 0 && host->machine_id != known->machine_id);
}

static int compare_presences(const void *left, const void *right)
{
	const struct presence *a = left, *b = right;

	return COMPARE(a->machine, b->machine) ?: COMPARE(a->time.time.start, b->time.time.start);
}

static bool sort_by_machine(struct dictionary *names, struct presence *presences, size_t count)
{
	uint32_t n_hosts = dictionary_count(names, KIND_HOST), last = 0;
	AUTO_FREE uint32_t *hosts = calloc(n_hosts, sizeof(*hosts));
	AUTO_FREE uint32_t *machines = calloc(n_hosts, sizeof(*machines));

	if (!hosts || !machines)
		return false;
	for (uint32_t i = 0; i < n_hosts; i++)
		hosts[i] = i;
	qsort_r(hosts, n_hosts, sizeof(*hosts), compare_hosts, names);
	for (uint32_t i = 1; i < n_hosts; i++) {
		last += is_another(dictionary_host(names, hosts[i - 1]),
				   dictionary_host(names, hosts[i]));
		machines[hosts[i]] = last;
	}
	for (size_t i = 0; i < count; i++)
		presences[i].machine = machines[presences[i].host];
	if (last > 0)
		qsort(presences, count, sizeof(*presences), compare_presences);
	return true;
}

/* ---- Events ---- */

/* The cpu stream's events take turns, and those of one measure divide the work among them. */
static bool complement(const struct dictionary *names, const struct event_summary *a,
		       const struct event_summary *b)
{
	return a->key.stream == b->key.stream &&
	       (a->key.stream == STREAM_CPU || event_same_measure(names, a, names, b));
}

/* Whether the chosen events may have sampled some machine's work twice. */
static bool counts_twice(const struct census *census)
{
	MACHINE_FOREACH(census) {
		const struct event_summary *first = NULL;

		PRESENCE_FOREACH(machine) {
			const struct event_summary *event = event_at(census, at->event);

			if (!event->chosen || at->time.losses.kept == 0)
				continue;
			first = first ?: event;
			if (event != first && !complement(&census->query->names, first, event))
				return true;
		}
	}
	return false;
}

static bool has_chosen(const struct census *census, struct machine machine)
{
	PRESENCE_FOREACH(machine)
		if (event_at(census, at->event)->chosen)
			return true;
	return false;
}

/* A capture of unknown CPU time does not cost the daemons' samples theirs. */
static bool may_join(const struct census *census, const struct event_summary *event)
{
	HASHMAP_FOREACH(const struct event_summary, other, &census->query->events)
		if (other->chosen &&
		    (other->key.unit == UNIT_EVENTS ||
		     (other->key.stream == STREAM_CPU && event->totals.busy_usec == 0)))
			return false;
	return event->key.unit != UNIT_EVENTS && !stream_is_side(event->key.stream);
}

/* Also chooses what would be chosen for this machine alone, if that goes with the rest. */
static bool choose_for(const struct census *census, struct machine machine)
{
	const struct query *query = census->query;
	CLEANUP(hashmap_deinit)
	struct hashmap own = hashmap_make(sizeof(struct event_key), sizeof(struct event_summary),
					  HASHMAP_LIMIT_MAX);

	PRESENCE_FOREACH(machine) {
		const struct event_summary *event = event_at(census, at->event);
		struct event_summary *copy = hashmap_ensure(&own, &event->key, NULL);

		if (!copy)
			return false;
		copy->totals.count = add_saturating(copy->totals.count, at->time.losses.kept);
	}
	events_choose_sampled(&own, &query->names, &(struct filter){ 0 });
	HASHMAP_FOREACH(const struct event_summary, copy, &own) {
		struct event_summary *event = hashmap_find(&query->events, &copy->key);

		event->chosen = copy->chosen && may_join(census, event);
		event->chosen = event->chosen && !counts_twice(census);
	}
	return true;
}

static uint32_t find_time_unit(const struct census *census, bool cpu_stream_only)
{
	double nanoseconds = 0;

	HASHMAP_FOREACH(const struct event_summary, event, &census->query->events) {
		if (!event->chosen || event->totals.count == 0 ||
		    (cpu_stream_only && event->key.stream != STREAM_CPU))
			continue;
		if (event->key.unit == UNIT_EVENTS || stream_is_side(event->key.stream) ||
		    event->totals.busy_usec == 0)
			return 0;
		nanoseconds += (double)event->totals.busy_usec * NSEC_PER_USEC;
		if (event->key.unit == UNIT_NANOSECONDS)
			nanoseconds += (double)event->totals.idle_weight;
	}
	if (nanoseconds == 0 || (!cpu_stream_only && counts_twice(census)))
		return 0;
	return nanoseconds < NANOSECONDS_MAX ? 1 : NSEC_PER_USEC;
}

/* ---- Warnings ---- */

static bool is_left_out(const struct census *census, struct machine machine)
{
	PRESENCE_FOREACH(machine)
		if (at->time.losses.kept > 0)
			return !has_chosen(census, machine);
	return false;
}

static bool is_untimed(const struct census *census, struct machine machine)
{
	PRESENCE_FOREACH(machine) {
		const struct event_summary *event = event_at(census, at->event);

		if (event->chosen && at->time.losses.kept > 0 && event->key.unit == UNIT_CYCLES &&
		    !stream_is_side(event->key.stream) && event->totals.busy_usec == 0)
			return true;
	}
	return false;
}

/* "web-1" or "web-1 and 3 more"; false if there are none. */
static bool name_those(const struct census *census,
		       bool (*test)(const struct census *, struct machine), struct error *ret)
{
	const struct dictionary *names = &census->query->names;
	const char *name = NULL;
	unsigned count = 0;

	MACHINE_FOREACH(census)
		if (test(census, machine) && count++ == 0)
			name = dictionary_string(
				names, dictionary_host(names, machine.begin->host)->hostname);
	if (!name)
		return false;
	error_format(ret, "%.80s", name[0] != '\0' ? name : "a host without a name");
	if (count > 1)
		error_format(ret, "%s and %u more", ret->message, count - 1);
	return true;
}

/* ---- The count ---- */

static double recorded_of_event(struct machine machine, uint32_t event)
{
	double usec = 0;

	PRESENCE_FOREACH(machine)
		usec += at->event == event ? (double)at->recorded : 0;
	return usec;
}

/* As the source tells it, or 0. Cycles and a clock take turns; other events run side by side. */
static double recorded_time(const struct census *census, struct machine machine)
{
	double longest[2] = { 0 };

	PRESENCE_FOREACH(machine) {
		const struct event_summary *event = event_at(census, at->event);
		double *usec = &longest[event->key.unit == UNIT_NANOSECONDS];

		if (at->recorded > 0 && event->chosen)
			*usec = MAX(*usec, recorded_of_event(machine, at->event));
	}
	return longest[0] + longest[1];
}

static struct machines count_machines(const struct census *census)
{
	struct machines sum = { 0 };
	bool all_known = true;

	MACHINE_FOREACH(census) {
		int64_t reached = INT64_MIN;
		double told = recorded_time(census, machine), seen = 0;
		uint32_t cpus = 0;

		if (!has_chosen(census, machine))
			continue;
		PRESENCE_FOREACH(machine) {
			struct interval time = at->time.time;

			if (!event_at(census, at->event)->chosen)
				continue;
			cpus = MAX(cpus, dictionary_host(&census->query->names, at->host)->cpus);
			seen += (double)MAX(time.end - MAX(time.start, reached), 0);
			reached = MAX(reached, time.end);
		}
		sum.seconds += told > 0 ? told : seen;
		sum.count++;
		sum.cpus += cpus;
		all_known &= cpus > 0;
	}
	sum.cpus = all_known ? sum.cpus : 0;
	sum.seconds = sum.count > 1 ? sum.seconds / USEC_PER_SEC : 0;
	return sum;
}

bool machines_settle(struct query *query, struct presence *presences, size_t count)
{
	const struct notifier *notifier = source_notifier(query->source);
	bool by_default =
		query->choice == EVENTS_SAMPLED && !selection_has(&query->selection, KEY_EVENT);
	struct error those;

	query->machines = (struct machines){ 0 };
	if (count == 0)
		return true;
	if (!sort_by_machine(&query->names, presences, count))
		return false;

	const struct census *census = &(struct census){ query, presences, presences + count };

	MACHINE_FOREACH(census)
		if (by_default && is_left_out(census, machine) && !choose_for(census, machine))
			return false;
	if (by_default && name_those(census, is_left_out, &those))
		notify(notifier,
		       "Leaving out %s, whose samples do not add up with the others' by CPU time; choose with --host.",
		       those.message);
	query->machines = count_machines(census);
	if (query->machines.count < 2)
		return true;
	query->machines.time_unit = find_time_unit(census, false);
	query->machines.cpu_stream_unit = find_time_unit(census, true);
	if (name_those(census, is_untimed, &those))
		notify(notifier,
		       "The CPU time of %s is unknown, so the hosts do not add up by it, and their speeds and rates skew the shares.",
		       those.message);
	return true;
}
