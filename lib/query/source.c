#include "query/source.h"

#include "base/array.h"

struct source {
	const struct source_kind *kind;
	void *state;
	struct store_summary summary;
	struct notifier notifier;
	struct progress progress;
	const struct hashmap *skipped;
	int64_t *scanned;
	size_t n_scanned;
	size_t capacity;
};

int source_new(const struct source_kind *kind, void *state, const struct store_summary *summary,
	       const struct notifier *notifier, struct source **ret, struct error *err)
{
	struct source *source = malloc(sizeof(*source));

	if (!source) {
		kind->close(state);
		return error_oom(err);
	}
	*source = (struct source){ .kind = kind, .state = state, .summary = *summary };
	if (notifier)
		source->notifier = *notifier;
	*ret = source;
	return 0;
}

void source_close(struct source *source)
{
	source->kind->close(source->state);
	free(source->scanned);
	free(source);
}

struct source *source_duplicate(const struct source *source, const struct notifier *notifier)
{
	CLEANUP(source_closep) struct source *copy = NULL;

	if (!source->kind->reopen || source->skipped ||
	    source->kind->reopen(source->state, notifier, &copy) < 0)
		return NULL;
	/* A commit may have come in between. */
	if (memcmp(copy->summary.tiers, source->summary.tiers, sizeof(copy->summary.tiers)) != 0)
		return NULL;
	return TAKE_PTR(copy);
}

const char *source_noun(const struct source *source)
{
	return source->kind->noun;
}

const struct store_summary *source_summary(const struct source *source)
{
	return &source->summary;
}

const struct notifier *source_notifier(const struct source *source)
{
	return &source->notifier;
}

int source_lacks_windows(struct source *source, const struct store_selection *range,
			 struct error *err)
{
	return source->kind->lacks_windows(source->state, range, err);
}

int source_runs(struct source *source, const struct stored_run **ret, size_t *ret_count,
		struct error *err)
{
	if (source->kind->runs)
		return source->kind->runs(source->state, ret, ret_count, err);
	*ret = NULL;
	*ret_count = 0;
	return 0;
}

struct visit {
	struct source *source;
	size_t expected;
	store_visit_fn visit;
	void *userdata;
};

static int visit_block(void *userdata, const struct stored_block *stored, struct error *err)
{
	const struct visit *visit = userdata;
	struct source *source = visit->source;

	if (!ARRAY_RESERVE(source->scanned, source->capacity, source->n_scanned + 1))
		return error_oom(err);
	if (source->n_scanned == 0 || source_current_block(source) != stored->id)
		source->scanned[source->n_scanned++] = stored->id;
	progress_report(&source->progress, source->n_scanned, visit->expected);
	return visit->visit(visit->userdata, stored, err);
}

int source_scan(struct source *source, const struct store_selection *range,
		const struct scan_needs *needs, store_visit_fn visit, void *userdata,
		struct error *err)
{
	struct visit noting = { source, source->n_scanned, visit, userdata };
	struct store_selection rest = *range;

	rest.skipped = source->skipped;
	source->n_scanned = 0;
	return source->kind->scan(source->state, &rest, needs, visit_block, &noting, err);
}

int source_ledger(struct source *source, struct ledger *ledger, struct error *err)
{
	if (!source->kind->ledger)
		return error_set(
			err, -EOPNOTSUPP,
			"Slices and cursors are of one store, not of a %s; name it with --store",
			source->kind->noun);
	return source->kind->ledger(source->state, ledger, err);
}

void source_skip(struct source *source, const struct hashmap *blocks)
{
	source->skipped = blocks;
}

void source_watch(struct source *source, struct progress progress)
{
	source->progress = progress;
}

size_t source_scanned_blocks(const struct source *source, const int64_t **ret)
{
	*ret = source->scanned;
	return source->n_scanned;
}

int64_t source_current_block(const struct source *source)
{
	return source->scanned[source->n_scanned - 1];
}
