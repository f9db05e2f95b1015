#include "query/query.h"

#include <math.h>

#include "base/array.h"
#include "base/clock.h"
#include "query/excerpt.h"
#include "query/group.h"
#include "query/needs.h"
#include "query/tiers.h"

/* Set in a remembered answer, so that 0 can mean "not asked yet". */
#define MISSES_KNOWN (UINT32_C(1) << 31)

static void leave_segment(struct query *query)
{
	translation_deinit(&query->segment.translation);
	naming_deinit(&query->segment.naming);
	outline_checks_deinit(&query->segment.outline_checks);
	free(query->segment.task_misses);
	free(query->segment.functions);
	free(query->segment.function_stacks);
	free(query->segment.frame_marks);
	free(query->segment.stack_marks);
	free(query->segment.events);
	memset(&query->segment, 0, sizeof(query->segment));
}

int query_enter_segment(struct query *query, const struct dictionary *dictionary, struct error *err)
{
	typeof(query->segment) *segment = &query->segment;
	size_t frames = dictionary_count(dictionary, KIND_FRAME);
	size_t stacks = dictionary_count(dictionary, KIND_STACK);

	leave_segment(query);
	query->segments_entered++;
	segment->dictionary = dictionary;
	segment->translation = (struct translation){ .from = dictionary, .to = &query->names };
	segment->task_misses = calloc(dictionary_count(dictionary, KIND_TASK), sizeof(uint32_t));
	segment->functions = calloc(frames, sizeof(uint32_t));
	segment->function_stacks = calloc(stacks, sizeof(uint32_t));
	segment->frame_marks = calloc(frames, 1);
	segment->stack_marks = calloc(stacks, 1);
	segment->events =
		calloc(dictionary_count(dictionary, KIND_EVENT), sizeof(*segment->events));
	if (!segment->task_misses || !segment->functions || !segment->function_stacks ||
	    !segment->frame_marks || !segment->stack_marks || !segment->events)
		return error_oom(err);
	return 0;
}

void query_free(struct query *query)
{
	leave_segment(query);
	dictionary_deinit(&query->names);
	hashmap_deinit(&query->events);
	hashmap_deinit(&query->hosts);
	hashmap_deinit(&query->matching);
	hashmap_deinit(&query->symbols);
	coverage_deinit(&query->coverage);
	excerpt_freep(&query->excerpt);
	free(query->globs);
	free(query->verdicts);
	free(query->path);
	free(query);
}

uint32_t query_keep(struct query *query, enum kind kind, uint32_t id)
{
	struct frame named;

	if (kind == KIND_FRAME && query_name_late(query, id, &named))
		return dictionary_add(&query->names, KIND_FRAME, &named);
	return translation_apply(&query->segment.translation, kind, id);
}

/* ---- Contexts ---- */

static uint32_t task_misses(const struct query *query, uint32_t id)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	const struct task *task = dictionary_task(dictionary, id);
	uint32_t misses = MISSES_KNOWN;

	for (enum key key = KEY_PID; key <= KEY_UID; key++)
		if (!selection_accepts_number(&query->selection, key,
					      id != 0 ? task_value(task, key) : ID_UNKNOWN))
			misses |= KEY_BIT(key);
	for (enum key key = KEY_COMM; key <= KEY_NAMESPACE; key++)
		if (!selection_accepts_label(&query->selection, key,
					     dictionary_string(dictionary, task_value(task, key)),
					     dictionary_string(dictionary, task->cgroup)))
			misses |= KEY_BIT(key);
	return misses;
}

bool query_takes_task(struct query *query, uint32_t task)
{
	uint32_t misses = task_misses(query, task) & ~MISSES_KNOWN;

	query->hits |= ~misses & TASK_KEYS;
	return misses == 0;
}

bool query_selects(struct query *query, const struct row_context *context)
{
	const struct selection *selection = &query->selection;
	uint32_t *known = &query->segment.task_misses[context->task];
	uint32_t misses;

	if (!query->segment.events[context->event].chosen)
		return false;
	if (*known == 0)
		*known = task_misses(query, context->task);
	misses = *known & ~MISSES_KNOWN;
	if (!selection_accepts_number(selection, KEY_CPU, context->cpu))
		misses |= KEY_BIT(KEY_CPU);
	if (!selection_accepts_text(selection, KEY_MODE, context_mode(context)))
		misses |= KEY_BIT(KEY_MODE);
	if ((context->flags & ROW_IDLE) && !selection->idle)
		misses |= HIT_BUSY;
	if (!(context->flags & ROW_EXACT) && selection->precise)
		misses |= HIT_PRECISE;
	query->saw_rows = true;
	query->segment.events[context->event].summary->has_rows = true;
	query->hits |= ~misses & ~FRAME_KEYS;
	query->saw_selected |= misses == 0;
	query->saw_idle_match |= misses == HIT_BUSY;
	return misses == 0;
}

double query_cpu_seconds(const struct query *query, const struct sample_row *row)
{
	const struct row_context *context = &row->context;
	const struct event_state *event = &query->segment.events[context->event];

	if (context->flags & ROW_IDLE)
		return event->timed ? 0 : NAN;
	if (query->segment.tier != TIER_WINDOW)
		return context->flags & ROW_UNTIMED ? NAN : (double)row->cpu_nsec / NSEC_PER_SEC;
	return event->seconds_per_weight * (double)row->weight;
}

/* ---- Scanning ---- */

static struct event_key keep_event(struct query *query, uint32_t id)
{
	const struct event *event = dictionary_event(query->segment.dictionary, id);

	return (struct event_key){
		.name = query_keep(query, KIND_STRING, event->name),
		.stream = event->stream,
		.unit = event->unit,
	};
}

bool query_chose_event(struct query *query, uint32_t id)
{
	struct event_key key = keep_event(query, id);
	const struct event_summary *event = hashmap_find(&query->events, &key);

	return event && event->chosen;
}

/* Takes in a block's totals. False if it has no chosen event. */
static bool enter_block(struct query *query, const struct block *block)
{
	bool any = false;

	HASHMAP_FOREACH(const struct total_row, total, &block->tables[TABLE_TOTALS]) {
		struct event_state *state = &query->segment.events[total->event];
		double busy_weight = (double)total->weight - (double)total->idle_weight;

		if (!state->known) {
			struct event_key key = keep_event(query, total->event);
			struct event_summary *event = hashmap_find(&query->events, &key);

			state->summary = event;
			state->known = true;
			state->chosen = event && event->chosen;
			state->timed = event && event->totals.busy_usec > 0;
		}
		state->seconds_per_weight = NAN;
		if (total->busy_usec > 0 && busy_weight > 0)
			state->seconds_per_weight =
				(double)total->busy_usec / USEC_PER_SEC / busy_weight;
		any = any || state->chosen;
	}
	return any;
}

struct scan {
	struct query *query;
	query_visit_fn visit;
	void *userdata;
	struct address_loss loss;
	struct sieve sieve;
};

bool query_takes_host(struct query *query, const struct dictionary *dictionary, uint32_t host)
{
	if (selection_accepts_host(&query->selection, dictionary, host)) {
		query->hits |= HOST_KEYS | HIT_HOST;
		return true;
	}
	query->hits |= HOST_KEYS & ~selection_host_misses(&query->selection, dictionary, host);
	query->saw_hosts = true;
	query->saw_labels |= dictionary_host(dictionary, host)->labels != 0;
	return false;
}

static void mark_for_sieve(void *userdata, uint32_t frame)
{
	query_match_frame(((struct scan *)userdata)->query, frame);
}

static int prepare_sieve(void *userdata, const struct stored_block *stored, struct error *err)
{
	struct scan *scan = userdata;
	struct query *query = scan->query;
	struct sieve *sieve = &scan->sieve;
	bool is_new = stored->new_dictionary || stored->dictionary != query->segment.dictionary;
	int r = is_new ? query_enter_segment(query, stored->dictionary, err) : 0;

	sieve->marks = query_takes_host(query, stored->dictionary, stored->block->host)
			       ? query->segment.frame_marks
			       : NULL;
	sieve->wanted = MATCH_ALL;
	sieve->tables = query->sifted_tables;
	/* Any of a window's accesses may share a cache line with one that matches. */
	if (stored->tier == TIER_WINDOW)
		sieve->tables &= ~TABLE_BIT(TABLE_ACCESSES);
	memset(sieve->chaff, 0, sizeof(sieve->chaff));
	return r;
}

static int scan_block(void *userdata, const struct stored_block *stored, struct error *err)
{
	struct scan *scan = userdata;
	const struct dictionary *dictionary = stored->dictionary;
	struct query *query = scan->query;

	if (dictionary != query->segment.dictionary ||
	    (stored->new_dictionary && !stored->sifted)) {
		int r = query_enter_segment(query, dictionary, err);

		if (r < 0)
			return r;
	}
	query->segment.block = stored->block;
	query->segment.tier = stored->tier;
	query->segment.recorded = stored->recorded;
	if (!query_takes_host(query, stored->dictionary, stored->block->host))
		return 0;
	if (query->surveyed && !enter_block(query, stored->block))
		return 0;
	if (stored->block->outline.count > 0 && !outline_serves(query, stored->block))
		return STORE_NEEDS_ROWS;
	if (query->blocks.tables & ~(TABLE_BIT(TABLE_TOTALS) | TABLE_BIT(TABLE_SAMPLES)))
		address_loss_add(&scan->loss, stored->block,
				 stored->sifted ? scan->sieve.chaff : NULL);
	query_count_unknowns(query, stored->block);

	int r = scan->visit(scan->userdata, stored->block, err);

	return MIN(r, 0);
}

static int scan_tables(struct query *query, unsigned tables, query_visit_fn visit, void *userdata,
		       struct error *err)
{
	struct scan scan = { .query = query, .visit = visit, .userdata = userdata };

	query->blocks.tables = tables | TABLE_BIT(TABLE_TOTALS);
	scan.sieve = (struct sieve){ prepare_sieve, mark_for_sieve, .userdata = &scan };
	if (selection_filters_frames(&query->selection) &&
	    (query->sifted_tables || query->sifts_calls))
		query->blocks.sieve = &scan.sieve;

	struct scan_needs needs = needs_of_scan(query);
	int r = query->excerpt ? excerpt_scan(query->excerpt, scan_block, &scan, err)
			       : source_scan(query->source, &query->blocks, &needs, scan_block,
					     &scan, err);

	query->blocks.sieve = NULL;
	if (!query->excerpt)
		address_loss_tell(&scan.loss, source_notifier(query->source));
	leave_segment(query);
	if (r >= 0 && query->names.failed)
		return error_set(
			err, -ENOMEM,
			"The selection holds too much; narrow it with --since and --until");
	return r;
}

int query_scan(struct query *query, query_visit_fn visit, void *userdata, struct error *err)
{
	return scan_tables(query, query->tables, visit, userdata, err);
}

/* ---- The survey ---- */

struct survey {
	struct query *query;
	struct presence *presences;
	size_t count;
	size_t capacity;
};

static void add_totals(struct total_row *sum, const struct total_row *row)
{
	const struct layout *layout = &table_layouts[TABLE_TOTALS];

	for (size_t i = 0; i < layout->n_columns; i++) {
		const struct column *column = &layout->columns[i];

		if (column->offset >= layout->key_size)
			column_set(
				column, sum,
				add_saturating(column_get(column, sum), column_get(column, row)));
	}
}

static int survey_block(void *userdata, const struct block *block, struct error *err)
{
	struct survey *survey = userdata;
	struct query *query = survey->query;
	size_t block_mark = survey->count;

	HASHMAP_FOREACH(const struct total_row, total, &block->tables[TABLE_TOTALS]) {
		uint32_t frequency =
			dictionary_event(query->segment.dictionary, total->event)->frequency;
		struct event_key key = keep_event(query, total->event);
		bool added;
		struct event_summary *event = hashmap_ensure(&query->events, &key, &added);

		if (!event ||
		    !ARRAY_RESERVE(survey->presences, survey->capacity, survey->count + 1))
			return error_oom(err);
		if (added)
			event->first_block = block_mark;
		event->frequency = added || event->frequency == frequency ? frequency : 0;
		add_totals(&event->totals, total);
		survey->presences[survey->count++] = (struct presence){
			.time = { block_stretch(block, total),
				  { block->start, block->end },
				  tier_period(query->segment.tier),
				  losses_of(total) },
			.recorded = query->segment.recorded,
			.event = hashmap_index(&query->events, event),
			.host = query_keep(query, KIND_HOST, block->host),
		};
	}
	return 0;
}

static int cover_chosen(const struct survey *survey)
{
	struct query *query = survey->query;

	for (size_t i = 0; i < survey->count; i++) {
		const struct presence *presence = &survey->presences[i];
		const struct event_summary *event = hashmap_at(&query->events, presence->event);

		if (event->chosen && (coverage_add(&query->coverage, presence->time) < 0 ||
				      !hashmap_ensure(&query->hosts, &presence->host, NULL)))
			return -ENOMEM;
	}
	return coverage_finish(&query->coverage);
}

static int survey_range(struct query *query, enum event_choice choice, struct error *err)
{
	const struct filter *filter = &query->selection.filters[KEY_EVENT];
	struct survey survey = { .query = query };
	int r = scan_tables(query, 0, survey_block, &survey, err);

	if (choice == EVENTS_SAMPLED)
		events_choose_sampled(&query->events, &query->names, filter);
	else if (choice == EVENTS_COUNTED)
		events_choose_counted(&query->events, &query->names, filter);
	else
		events_choose_named(&query->events, &query->names, filter);
	if (r >= 0 &&
	    (!machines_settle(query, survey.presences, survey.count) || cover_chosen(&survey) < 0))
		r = error_oom(err);
	free(survey.presences);
	query->steps = coverage_steps(&query->coverage, QUERY_STEPS_MAX);
	query->surveyed = true;
	return r;
}

/* Which events are chosen shows only after the survey, which mostly finds that stacks will do. */
static int survey_tiers(struct query *query, struct error *err)
{
	bool stacks_only = !(query->tables & ~(TABLE_BIT(TABLE_TOTALS) | TABLE_BIT(TABLE_SAMPLES)));
	int r = tiers_choose(query, stacks_only, err) ?: survey_range(query, query->choice, err);
	bool enough = true;

	HASHMAP_FOREACH(const struct event_summary, event, &query->events)
		enough &= !event->chosen || !stream_is_side(event->key.stream);
	if (r < 0 || enough || !stacks_only || !(query->tables & TABLE_BIT(TABLE_SAMPLES)))
		return r;
	hashmap_deinit(&query->events);
	hashmap_deinit(&query->hosts);
	coverage_deinit(&query->coverage);
	query->surveyed = false;
	return tiers_choose(query, false, err) ?: survey_range(query, query->choice, err);
}

static int query_start(struct source *source, const struct selection *selection, unsigned tables,
		       enum event_choice choice, struct query **ret, struct error *err)
{
	CLEANUP(query_freep) struct query *query = malloc(sizeof(*query));
	int r;

	if (!query)
		return error_oom(err);
	*query = (struct query){
		.source = source,
		.selection = *selection,
		.tables = tables,
		.choice = choice,
		.needs = needs_of_selection(selection),
		.events = hashmap_make(sizeof(struct event_key), sizeof(struct event_summary),
				       HASHMAP_LIMIT_MAX),
		.hosts = hashmap_make(sizeof(uint32_t), sizeof(uint32_t), HASHMAP_LIMIT_MAX),
		.matching = hashmap_make(sizeof(uint32_t), sizeof(uint32_t), HASHMAP_LIMIT_MAX),
		.symbols = hashmap_make(sizeof(uint32_t), sizeof(struct symbol_verdict),
					HASHMAP_LIMIT_MAX),
	};
	dictionary_init(&query->names);
	query->globs = calloc(selection->filters[KEY_SYMBOL].count + 1, sizeof(*query->globs));
	r = query->globs ? survey_tiers(query, err) : error_oom(err);
	if (r < 0)
		return r;
	*ret = TAKE_PTR(query);
	return 0;
}

int query_new(struct source *source, const struct selection *selection, unsigned tables,
	      enum event_choice choice, struct query **ret, struct error *err)
{
	CLEANUP(query_freep) struct query *query = NULL;
	int r = query_start(source, selection, tables, choice, &query, err);

	if (r >= 0)
		r = query_settle_globs(query, err);
	if (r < 0)
		return r;
	tiers_tell(query);
	*ret = TAKE_PTR(query);
	return 0;
}

int query_new_like(struct source *source, const struct query *model, struct interval range,
		   struct query **ret, struct error *err)
{
	struct selection selection = model->selection;
	int r;

	selection.follows_present = model->selection.until == INT64_MAX;
	selection.since = range.start;
	selection.until = range.end;
	r = query_start(source, &selection, model->tables, model->choice, ret, err);
	if (r >= 0)
		memcpy((*ret)->globs, model->globs,
		       selection.filters[KEY_SYMBOL].count * sizeof(*model->globs));
	return r;
}
