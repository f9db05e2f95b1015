#include "collect/importer.h"

#include <inttypes.h>
#include <sys/utsname.h>

#include "base/array.h"
#include "base/clock.h"
#include "collect/collector.h"

#define WINDOW_USEC (10 * USEC_PER_SEC)
#define WINDOWS_MAX 100000
#define SIDEBAND_PER_SWEEP 16384
#define PATHS_MAX 1048576

static const struct table_limits import_limits = { .entries = BLOCK_ROWS_MAX,
						   .stack_bytes = 4 * GIB };

struct importer {
	struct capture *capture;
	struct origin *origin;
	struct loader *loader;
	struct collector *collector;
	struct recorded_maps maps;
	struct imported *result;
	struct path_history *history;
	struct progress progress;
	int64_t window_start;
	int64_t latest; /* sample */
	uint64_t n_sideband;
	int64_t written_usec;
	int64_t recorded_here; /* see struct file_source */
};

struct known_path {
	uint64_t hash;
	uint64_t inode;
	uint64_t generation;
	uint64_t code_after; /* for a perf map: 1 + when its pid first had generated code, or 0 */
	bool ambiguous;
	bool id_used;
};

struct path_history path_history_make(void)
{
	return (struct path_history){
		.paths = hashmap_make(sizeof(uint64_t), sizeof(struct known_path), PATHS_MAX),
	};
}

void path_history_deinit(struct path_history *history)
{
	hashmap_deinit(&history->paths);
}

static struct known_path *know_path(struct path_history *history, const char *path)
{
	uint64_t hash = hash_bytes(path, strlen(path));

	return hashmap_ensure(&history->paths, &hash, NULL);
}

static void note_mapping(struct path_history *history, const struct sideband_mmap *mmap)
{
	struct known_path *known =
		mmap->executable && mmap->inode != 0 ? know_path(history, mmap->path) : NULL;

	if (!known)
		return;
	if ((known->inode != 0 && known->inode != mmap->inode) ||
	    (known->generation != 0 && mmap->generation != 0 &&
	     known->generation != mmap->generation)) {
		history->misled |= known->id_used && !known->ambiguous;
		known->ambiguous = true;
	}
	known->inode = mmap->inode;
	known->generation = mmap->generation ?: known->generation;
}

static struct known_path *know_perf_map(struct path_history *history, uint32_t pid, bool add)
{
	char path[32];
	uint64_t hash = hash_bytes(path, snprintf(path, sizeof(path), "perf-%u.map", pid));

	return add ? hashmap_ensure(&history->paths, &hash, NULL)
		   : hashmap_find(&history->paths, &hash);
}

/* There is one perf map for a pid, however many programs have had it. */
static void note_generated_code(struct path_history *history, const struct sideband *record)
{
	bool generates = record->kind == SIDEBAND_MMAP && record->mmap.executable &&
			 startswith(record->mmap.path, "//anon");
	bool succeeds = (record->kind == SIDEBAND_COMM && record->comm.exec) ||
			(record->kind == SIDEBAND_FORK && record->pid == record->tid &&
			 !record->task.synthetic);
	struct known_path *known =
		generates || succeeds ? know_perf_map(history, record->pid, generates) : NULL;

	if (known && generates && known->code_after == 0)
		known->code_after = add_saturating(record->time, 1);
	if (known && succeeds && record->time >= known->code_after) {
		history->misled |= known->id_used && !known->ambiguous;
		known->ambiguous = true;
	}
}

static bool use_perf_map(void *userdata, uint32_t pid)
{
	struct known_path *known = know_perf_map(userdata, pid, true);

	if (!known || known->ambiguous)
		return false;
	known->id_used = true;
	return true;
}

void imported_deinit(struct imported *imported)
{
	for (size_t i = 0; i < imported->n_blocks; i++)
		block_deinit(&imported->blocks[i]);
	free(imported->blocks);
	dictionary_deinit(&imported->dictionary);
}

static void importer_deinit(struct importer *importer)
{
	collector_free(importer->collector);
	recorded_maps_deinit(&importer->maps);
	loader_freep(&importer->loader);
	origin_unref(importer->origin);
}

static int close_window(struct importer *importer, int64_t end, struct error *err)
{
	CLEANUP(window_freep) struct window *window = collector_take_window(importer->collector);
	struct imported *result = importer->result;

	if (result->n_blocks == WINDOWS_MAX)
		return error_set(err, -E2BIG, "The capture has more than %d windows of ten seconds",
				 WINDOWS_MAX);
	if (!window || !ARRAY_RESERVE(result->blocks, result->capacity, result->n_blocks + 1))
		return error_oom(err);

	struct block *block = &result->blocks[result->n_blocks++];

	window->start = importer->window_start;
	window->end = importer->window_start = end;
	block_init(block, BLOCK_ROWS_MAX);
	return window_name(window, NULL, &result->dictionary, block) < 0 ? error_oom(err) : 0;
}

static int64_t wall_time_if_recorded_here(const struct importer *importer, uint64_t time)
{
	const struct capture_info *info = capture_info(importer->capture);
	int64_t age = (int64_t)(monotonic_nsec() - time) / NSEC_PER_USEC;
	struct utsname system;

	if (*info->hostname && (uname(&system) < 0 || !streq(info->hostname, system.nodename)))
		return 0;
	if (info->has_clock)
		return capture_wall_usec(info, time);
	/* perf's own clock is close to the monotonic one. From an earlier boot, both are too late.
	 */
	return MIN(wall_usec() - MAX(age, 0), importer->written_usec);
}

/* A stretch without samples becomes one empty block: it was watched, so it is no gap. */
static int advance(struct importer *importer, uint64_t time, struct error *err)
{
	struct imported *result = importer->result;

	if (result->samples++ == 0 || (result->first_time == 0 && time != 0)) {
		result->first_time = time;
		importer->recorded_here = wall_time_if_recorded_here(importer, time);
	}

	int64_t at = time > result->first_time ? (time - result->first_time) / NSEC_PER_USEC : 0;
	int r = 0;

	importer->latest = MAX(importer->latest, at);
	if (at >= importer->window_start + WINDOW_USEC)
		r = close_window(importer, importer->window_start + WINDOW_USEC, err);
	if (r == 0 && at >= importer->window_start + WINDOW_USEC)
		r = close_window(importer, at - at % WINDOW_USEC, err);
	return r;
}

static void add_sideband(struct importer *importer, const struct capture_record *record)
{
	note_generated_code(importer->history, &record->sideband);
	if (record->sideband.kind == SIDEBAND_MMAP)
		note_mapping(importer->history, &record->sideband.mmap);
	if (record->sideband.kind == SIDEBAND_THROTTLE)
		collector_totals(importer->collector, record->event)->throttled++;
	else
		collector_add_sideband(importer->collector, &record->sideband);
	if (++importer->n_sideband % SIDEBAND_PER_SWEEP == 0)
		process_table_sweep(collector_processes(importer->collector),
				    record->sideband.time);
}

/* A capture's losses are known only as sums, so each window gets a part by its length. */
static void spread_losses(struct imported *result)
{
	struct block *last = &result->blocks[result->n_blocks - 1];

	HASHMAP_FOREACH(struct total_row, sum, &last->tables[TABLE_TOTALS]) {
		double per_usec = (double)sum->lost / (double)last->end;

		for (struct block *block = result->blocks; sum->lost > 0 && block < last; block++) {
			struct total_row *total = hashmap_find(&block->tables[TABLE_TOTALS], sum);
			double part = per_usec * (double)(block->end - block->start);

			if (total && part < (double)sum->lost) {
				total->lost += (uint64_t)part;
				sum->lost -= (uint64_t)part;
			}
		}
	}
}

static int read_records(struct importer *importer, struct error *err)
{
	struct capture_record record;
	int r;

	while ((r = capture_next(importer->capture, &record, err)) > 0) {
		uint64_t end, position = capture_position(importer->capture, &end);

		progress_report(&importer->progress, position, end);
		if (!record.is_sample) {
			add_sideband(importer, &record);
			continue;
		}
		r = advance(importer, record.sample.time, err);
		if (r < 0)
			return r;
		collector_add_sample(importer->collector, record.event, &record.sample, NULL, NULL);
	}
	if (r < 0)
		return r;
	for (size_t i = 0; i < importer->origin->n_events; i++)
		collector_totals(importer->collector, i)->lost +=
			capture_event(importer->capture, i)->lost;
	r = close_window(importer, importer->latest + 1, err);
	if (r == 0)
		spread_losses(importer->result);
	return r;
}

/* Counts the files, with or without a recorded build id, whose code has no names. */
static unsigned count_unread(const struct dictionary *dictionary, bool with_build_id,
			     const char **ret_example)
{
	AUTO_FREE bool *seen = calloc(dictionary_count(dictionary, KIND_OBJECT), sizeof(*seen));
	unsigned count = 0;

	HASHMAP_FOREACH(const struct frame, frame, &dictionary->entries[KIND_FRAME]) {
		const struct object *object = dictionary_object(dictionary, frame->object);
		const char *path = dictionary_string(dictionary, object->path);

		if (!seen || frame->kind != FRAME_NATIVE || seen[frame->object])
			continue;
		seen[frame->object] = true;
		if ((object->flags & OBJECT_FILE_OFFSETS) && *path == '/' &&
		    (object->build_id != 0) == with_build_id && count++ == 0)
			*ret_example = path;
	}
	return count;
}

static void tell_of_unread(const struct dictionary *dictionary, const struct notifier *notifier)
{
	const char *example = "";
	unsigned count = count_unread(dictionary, true, &example);

	if (count > 0)
		notify(notifier,
		       "No names for %s%s: the recorded build is not here; import it into a new store with --symfs DIR, which looks at DIR%s and in DIR itself",
		       example, count > 1 ? " and others" : "", example);
	count = count_unread(dictionary, false, &example);
	if (count > 0)
		notify(notifier,
		       "No names for %s%s: the capture has no sure build id for it, and the very file is not here; record with --buildid-mmap",
		       example, count > 1 ? " and others" : "");
}

static void tell_of_shortfalls(const struct importer *importer, const struct notifier *notifier)
{
	struct collector_stats stats = collector_stats(importer->collector);

	tell_of_unread(&importer->result->dictionary, notifier);
	if (stats.mixed_registers > 0)
		notify(notifier,
		       "%" PRIu64
		       " precise samples have no callers, because their registers do not match their stack; record with -e cycles, without :p, to get them",
		       stats.mixed_registers);
	if (stats.untracked > 0)
		notify(notifier,
		       "The capture has too many threads or mappings at once; samples in %" PRIu64
		       " of them have no names",
		       stats.untracked);
}

static bool find_build_id(void *userdata, const char *path, struct build_id *ret)
{
	struct importer *importer = userdata;
	struct known_path *known = know_path(importer->history, path);

	if (!known || known->ambiguous || !capture_build_id(importer->capture, path, ret))
		return false;
	known->id_used = true;
	return true;
}

static bool marks_execs(const struct capture *capture)
{
	for (size_t i = 0; i < capture_event_count(capture); i++)
		if (capture_event(capture, i)->attr.comm_exec)
			return true;
	return false;
}

int import_capture(struct capture *capture, const struct import_options *options,
		   struct imported *ret, struct error *err)
{
	CLEANUP(importer_deinit)
	struct importer importer = {
		.capture = capture,
		.result = ret,
		.history = options->history,
		.progress = options->progress,
		.maps = { .recorded_here = &importer.recorded_here,
			  .written_usec = options->written_usec,
			  .first_time = &ret->first_time,
			  .is_unambiguous = use_perf_map,
			  .userdata = options->history },
		.written_usec = options->written_usec,
	};
	int r = loader_new(&options->loader, &importer.loader, err);

	dictionary_init(&ret->dictionary);
	recorded_maps_init(&importer.maps);
	if (r < 0)
		return r;
	if (origin_from_capture(capture, &importer.origin) < 0)
		return error_oom(err);

	struct collector_options collecting = {
		.origin = importer.origin,
		.files = {
			.loader = importer.loader,
			.build_id = find_build_id,
			.userdata = &importer,
			.symfs = options->symfs,
			.recorded_here = &importer.recorded_here,
		},
		.jit.recorded = &importer.maps,
		.n_tables = 1,
		.limits = import_limits,
		.unmarked_execs = !marks_execs(capture),
	};

	if (collector_new(&collecting, &importer.collector) < 0)
		return error_oom(err);
	r = read_records(&importer, err);
	if (r == 0 && !options->history->misled)
		tell_of_shortfalls(&importer, options->notifier);
	return r;
}
