#include "query/annotate.h"

#include <math.h>

#include "base/clock.h"
#include "debuginfo/resolver.h"
#include "profile/digest.h"
#include "query/group.h"

/* Exact samples are preferred unless the others are this many times as many. */
#define EXACT_RARITY_MAX 10

struct gathering {
	struct annotation *annotation;
	struct hashmap matched; /* of uint32_t: frames in the query's names */
	bool failed;
};

void annotation_free(struct annotation *annotation)
{
	HASHMAP_FOREACH(struct annotated_build, found, &annotation->builds) {
		if (found->lines)
			lines_close(found->lines);
		if (found->build)
			build_free(found->build);
	}
	hashmap_deinit(&annotation->builds);
	if (annotation->loader)
		loader_free(annotation->loader);
	if (annotation->query)
		query_free(annotation->query);
	block_deinit(&annotation->rows);
	free(annotation->functions);
	free(annotation);
}

/* ---- Gathering rows ---- */

/* Such a binary's functions are unknown until its file is found, so all of its rows are kept. */
static bool is_unread(const struct dictionary *dictionary, uint32_t frame)
{
	const struct object *object =
		dictionary_object(dictionary, dictionary_frame(dictionary, frame)->object);

	return (object->flags & OBJECT_FILE_OFFSETS) && object->build_id != 0 &&
	       dictionary_frame(dictionary, frame)->kind == FRAME_NATIVE;
}

static bool is_wanted(struct gathering *gathering, uint32_t frame)
{
	struct query *query = gathering->annotation->query;
	unsigned match = query_match_frame(query, frame);

	if (!(match & MATCH_ALL))
		return (match & MATCH_SCOPE) && is_unread(query->segment.dictionary, frame);

	uint32_t kept = query_keep(query, KIND_FRAME, frame);

	gathering->failed |= !hashmap_ensure(&gathering->matched, &kept, NULL);
	return true;
}

static uint32_t keep_id(void *userdata, enum kind kind, uint32_t id)
{
	return kind == KIND_TASK ? 0 : query_keep(userdata, kind, id);
}

static void keep_row(struct gathering *gathering, enum table table, const void *row)
{
	struct annotation *annotation = gathering->annotation;
	union any_record kept;

	layout_translate(&table_layouts[table], row, &kept, keep_id, annotation->query);
	kept.sample.context.cpu = 0;
	kept.sample.context.flags &= ROW_EXACT;
	if (table == TABLE_ACCESSES)
		kept.access.space = kept.access.offset = 0;
	gathering->failed |= block_add(&annotation->rows, table, &kept) < 0;
}

/* The cpu streams of several machines add up by CPU time, whatever their events. */
static bool goes_by_time(const struct query *query, uint32_t stream)
{
	return stream == STREAM_CPU && query->machines.cpu_stream_unit != 0;
}

/* An address without CPU time of its own gets its share of the block's. */
static uint64_t weigh(const struct query *query, const struct address_row *row)
{
	uint32_t event = row->context.event;

	if (!goes_by_time(query, dictionary_event(query->segment.dictionary, event)->stream))
		return row->weight;

	double nsec = row->cpu_nsec > 0 ? (double)row->cpu_nsec
					: query->segment.events[event].seconds_per_weight *
						  (double)row->weight * NSEC_PER_SEC;
	double weight = round(nsec / query->machines.cpu_stream_unit);

	return weight < 0x1p64 ? (uint64_t)weight : 0;
}

/* Samples elsewhere are kept too, without a stack: shares are of their weight. */
static int gather_address(void *userdata, const struct address_row *row)
{
	struct gathering *gathering = userdata;
	struct query *query = gathering->annotation->query;
	struct sample_row kept = { .count = row->count, .weight = weigh(query, row) };

	if (!query_selects(query, &row->context) ||
	    !(query_match_frame(query, row->frame) & MATCH_SCOPE))
		return 0;
	kept.context.event = query_keep(query, KIND_EVENT, row->context.event);
	kept.context.flags = row->context.flags & ROW_EXACT;
	if (is_wanted(gathering, row->frame))
		kept.stack = dictionary_add_stack(&query->names, 0,
						  query_keep(query, KIND_FRAME, row->frame));
	return block_add(&gathering->annotation->rows, TABLE_SAMPLES, &kept);
}

static bool wants_row(struct gathering *gathering, enum table table, const union any_record *row)
{
	switch (table) {
	case TABLE_EDGES:
		/* An interrupt is no branch of the instruction that it arrives at. */
		return row->edge.type != BRANCH_INTERRUPT &&
		       is_wanted(gathering, row->edge.from) + is_wanted(gathering, row->edge.to);
	case TABLE_RANGES:
		return is_wanted(gathering, row->range.first) +
		       is_wanted(gathering, row->range.last);
	case TABLE_ACCESSES:
		return is_wanted(gathering, row->access.frame);
	default:
		return (row->instruction.traits & INSTRUCTION_OP) &&
		       (row->instruction.context.flags & ROW_EXACT) &&
		       is_wanted(gathering, row->instruction.frame);
	}
}

static void count_pruned_branches(struct annotation *annotation, const struct block *block)
{
	HASHMAP_FOREACH(const struct edge_row, row, &block->tables[TABLE_EDGES])
		if ((row->context.flags & ROW_PRUNED) &&
		    query_selects(annotation->query, &row->context) &&
		    ((query_match_frame(annotation->query, row->from) |
		      query_match_frame(annotation->query, row->to)) &
		     MATCH_ALL))
			annotation->pruned_branches =
				add_saturating(annotation->pruned_branches, row->count);
}

static int gather_block(void *userdata, const struct block *block, struct error *err)
{
	struct gathering *gathering = userdata;
	struct query *query = gathering->annotation->query;

	HASHMAP_FOREACH(const struct sample_row, row, &block->tables[TABLE_SAMPLES])
		if (query_selects(query, &row->context) &&
		    (query_match_stack(query, row->stack) & MATCH_ALL))
			gathering->annotation->only_callers = true;
	if (block_visit_addresses(block, query->segment.dictionary, gather_address, gathering) < 0)
		return error_oom(err);
	count_pruned_branches(gathering->annotation, block);
	for (enum table table = TABLE_EDGES; table <= TABLE_INSTRUCTIONS; table++) {
		HASHMAP_FOREACH(const union any_record, row, &block->tables[table]) {
			const struct row_context *context = &row->sample.context;

			if (!(context->flags & ROW_PRUNED) && query_selects(query, context) &&
			    wants_row(gathering, table, row))
				keep_row(gathering, table, row);
		}
	}
	return gathering->failed ? error_oom(err) : 0;
}

/* ---- Builds ---- */

static int find_build(struct annotation *annotation, struct annotated_build *found)
{
	const struct dictionary *names = &annotation->query->names;
	const struct object *object = dictionary_object(names, found->object);
	struct build_request request = {
		.path = dictionary_string(names, object->path),
		.build_id = dictionary_string(names, object->build_id),
		.content_hash = object->flags & OBJECT_CONTENT_HASH,
		.rules = annotation->rules,
	};
	struct elf_file *file = NULL;
	int r = 0;

	if (object->build_id == 0)
		return error_set(&found->failure, -ENOENT,
				 "no build id was recorded, so no file can be trusted to be the "
				 "one that ran");
	if (!annotation->loader)
		r = loader_new(&(struct loader_options){ 0 }, &annotation->loader, &found->failure);
	if (r >= 0)
		r = build_find_file(&request, &file, &found->failure);
	return r < 0 ? r
		     : build_new(annotation->loader, file, request.build_id, &found->build,
				 &found->failure);
}

struct annotated_build *annotation_build(struct annotation *annotation, uint32_t object)
{
	bool added;
	struct annotated_build *found = hashmap_ensure(&annotation->builds, &object, &added);

	if (found && added)
		found->result = find_build(annotation, found);
	return found;
}

/* As the query names it, by a debug file that came later if need be. */
static struct symbol name_address(const struct annotation *annotation,
				  const struct annotated_build *found, uint64_t address)
{
	struct resolver *resolver = annotation->query->selection.resolver;
	const struct dictionary *names = &annotation->query->names;
	const struct binary_info *info = binary_info(found->build->binary);
	struct symbol symbol = binary_function(found->build->binary, address);

	if (symbol.name || !resolver)
		return symbol;

	const char *path = dictionary_string(names, dictionary_object(names, found->object)->path);
	struct resolved *object = resolver_object(resolver, path, info->build_id, info->flags);
	const struct binary *symbols = object ? resolved_symbols(object) : NULL;

	return symbols && binary_function(symbols, address).name ? binary_function(symbols, address)
								 : symbol;
}

uint32_t annotation_frame(struct annotation *annotation, const struct annotated_build *found,
			  uint64_t address)
{
	struct dictionary *names = &annotation->query->names;
	struct symbol symbol = name_address(annotation, found, address);
	struct frame frame = {
		.address = address,
		.start = symbol.start,
		.object = found->object,
		.name = dictionary_add_string(names, symbol.name),
		.kind = FRAME_NATIVE,
	};
	struct object object = *dictionary_object(names, found->object);

	if (object.flags & OBJECT_FILE_OFFSETS) {
		const struct binary_info *info = binary_info(found->build->binary);

		object.flags = info->flags;
		object.build_id = dictionary_add_string(names, info->build_id);
		object.segments = dictionary_add_bytes(names, info->segments,
						       info->n_segments * sizeof(*info->segments));
		frame.object = dictionary_add(names, KIND_OBJECT, &object);
	}
	return dictionary_add(names, KIND_FRAME, &frame);
}

/* A translate_fn, from file offsets to addresses and names in the builds that were found. */
static uint32_t read_late(void *userdata, enum kind kind, uint32_t id)
{
	struct annotation *annotation = userdata;
	struct dictionary *names = &annotation->query->names;
	uint32_t frame = kind == KIND_STACK ? dictionary_stack(names, id)->frame : id;
	uint64_t address;

	if ((kind != KIND_STACK && kind != KIND_FRAME) || !is_unread(names, frame))
		return id;

	const struct annotated_build *found =
		hashmap_find(&annotation->builds, &dictionary_frame(names, frame)->object);

	if (!found || !found->build ||
	    !binary_address(found->build->binary, dictionary_frame(names, frame)->address,
			    &address))
		return id;
	frame = annotation_frame(annotation, found, address);
	return kind == KIND_STACK ? dictionary_add_stack(names, 0, frame) : frame;
}

static int convert_file_offsets(struct gathering *gathering)
{
	struct annotation *annotation = gathering->annotation;
	const struct dictionary *names = &annotation->query->names;

	HASHMAP_FOREACH(const uint32_t, frame, &gathering->matched)
		if (is_unread(names, *frame) &&
		    !annotation_build(annotation, dictionary_frame(names, *frame)->object))
			return -ENOMEM;

	CLEANUP(block_deinit) struct block old = annotation->rows;

	block_init(&annotation->rows, BLOCK_ROWS_MAX);
	return block_merge(&annotation->rows, &old, read_late, annotation);
}

/* ---- Choosing the samples ---- */

/* The samples of one measure in the functions that are asked for. */
struct offer {
	uint64_t exact;
	uint64_t inexact;
};

static const struct event_summary *summary_at(const struct annotation *annotation, uint32_t index)
{
	return hashmap_at(&annotation->query->events, index);
}

/* The first event whose weights may be added to this one's, such as its twin on other cores. */
static uint32_t measure_of(const struct annotation *annotation, uint32_t id)
{
	const struct query *query = annotation->query;
	const struct event *event = dictionary_event(&query->names, id);
	struct event_summary own = { .key = { event->name, event->stream, event->unit } };
	uint32_t index = 0;

	for (; index + 1 < query->events.count; index++) {
		const struct event_summary *other = summary_at(annotation, index);

		if (other->chosen && other->key.stream == own.key.stream &&
		    (goes_by_time(query, own.key.stream) ||
		     event_same_measure(&query->names, other, &query->names, &own)))
			break;
	}
	return index;
}

bool annotation_shows(const struct annotation *annotation, const struct sample_row *row)
{
	return annotation->event && (!annotation->only_exact || (row->context.flags & ROW_EXACT)) &&
	       measure_of(annotation, row->context.event) == annotation->measure;
}

/* Not so IBS by ops or behind a filter, nor loads and stores, however exact they are. */
static bool stands_for_time(const struct annotation *annotation, uint32_t measure)
{
	const struct event_key *key = &summary_at(annotation, measure)->key;

	return key->unit != UNIT_EVENTS ||
	       startswith(dictionary_string(&annotation->query->names, key->name), "ibs_op//");
}

/* Marks the events that `pmuctl query` would count. */
static void find_usual(const struct annotation *annotation, bool *usual)
{
	struct query *query = annotation->query;
	const struct filter *filter = &query->selection.filters[KEY_EVENT];

	HASHMAP_FOREACH(struct event_summary, event, &query->events)
		event->chosen = false;
	events_choose_sampled(&query->events, &query->names, filter);
	for (uint32_t i = 0; i < query->events.count; i++)
		usual[i] = summary_at(annotation, i)->chosen;
	events_choose_named(&query->events, &query->names, filter);
}

static void choose_offer(struct annotation *annotation, const struct offer *offers,
			 const bool *usual)
{
	const struct query *query = annotation->query;
	uint64_t most = 0, most_exact = 0;
	uint32_t plain = 0, exact = 0;
	bool plain_is_usual = false;

	for (uint32_t i = 0; i < query->events.count; i++) {
		uint64_t count = add_saturating(offers[i].exact, offers[i].inexact);

		if (count > 0 && (COMPARE(usual[i], plain_is_usual) ?: COMPARE(count, most)) > 0) {
			plain = i;
			plain_is_usual = usual[i];
			most = count;
		}
		if ((usual[i] || stands_for_time(annotation, i)) && offers[i].exact > most_exact) {
			exact = i;
			most_exact = offers[i].exact;
		}
	}
	if (most == 0)
		return;
	annotation->only_exact =
		most_exact > 0 && most_exact >= offers[plain].inexact / EXACT_RARITY_MAX;
	annotation->measure = annotation->only_exact ? exact : plain;
	annotation->exact = annotation->only_exact || offers[plain].inexact == 0;
	annotation->left_out = annotation->only_exact ? offers[plain].inexact : 0;

	const struct event_key *key = &summary_at(annotation, annotation->measure)->key;

	annotation->event = dictionary_string(&query->names, key->name);
	annotation->unit = goes_by_time(query, key->stream)
				   ? time_unit_name(query->machines.cpu_stream_unit)
				   : weight_unit_name(key->unit);
}

/* ---- Functions ---- */

static struct frame function_of(const struct annotation *annotation, uint32_t id)
{
	struct frame frame = *dictionary_frame(&annotation->query->names, id);

	frame.address = frame.start;
	frame.flags = frame.line = frame.size = 0;
	return frame;
}

bool annotation_holds(const struct annotation *annotation, uint32_t function, uint32_t frame)
{
	struct frame found = function_of(annotation, frame);

	return memcmp(&found, dictionary_frame(&annotation->query->names, function),
		      sizeof(found)) == 0;
}

static struct annotated_function *find_function(const struct annotation *annotation,
						const struct hashmap *functions, uint32_t frame)
{
	struct frame function = function_of(annotation, frame);
	uint32_t id = dictionary_add(&annotation->query->names, KIND_FRAME, &function);

	return hashmap_find(functions, &id);
}

static struct annotated_function *function_of_sample(const struct annotation *annotation,
						     const struct hashmap *functions,
						     const struct sample_row *row)
{
	uint32_t leaf = dictionary_stack(&annotation->query->names, row->stack)->frame;

	return leaf != 0 ? find_function(annotation, functions, leaf) : NULL;
}

static int choose_samples(struct annotation *annotation, const struct hashmap *functions)
{
	const struct hashmap *samples = &annotation->rows.tables[TABLE_SAMPLES];
	size_t n_events = annotation->query->events.count + 1;
	AUTO_FREE struct offer *offers = calloc(n_events, sizeof(*offers));
	AUTO_FREE bool *usual = calloc(n_events, sizeof(*usual));

	if (!offers || !usual)
		return -ENOMEM;
	find_usual(annotation, usual);
	HASHMAP_FOREACH(const struct sample_row, row, samples) {
		struct offer *offer = &offers[measure_of(annotation, row->context.event)];
		uint64_t *count = row->context.flags & ROW_EXACT ? &offer->exact : &offer->inexact;

		if (function_of_sample(annotation, functions, row))
			*count = add_saturating(*count, row->count);
	}
	choose_offer(annotation, offers, usual);
	HASHMAP_FOREACH(const struct sample_row, row, samples) {
		struct annotated_function *function =
			function_of_sample(annotation, functions, row);

		if (!annotation_shows(annotation, row))
			continue;
		annotation->scope_weight = add_saturating(annotation->scope_weight, row->weight);
		if (function) {
			annotation->samples = add_saturating(annotation->samples, row->count);
			annotation->weight = add_saturating(annotation->weight, row->weight);
			function->samples = add_saturating(function->samples, row->count);
			function->weight = add_saturating(function->weight, row->weight);
		}
	}
	return 0;
}

static void add_records(const struct annotation *annotation, const struct hashmap *functions,
			uint32_t frame, uint64_t count)
{
	struct annotated_function *function = find_function(annotation, functions, frame);

	if (function)
		function->records = add_saturating(function->records, count);
}

static void count_records(const struct annotation *annotation, const struct hashmap *functions)
{
	const struct hashmap *tables = annotation->rows.tables;

	HASHMAP_FOREACH(const struct edge_row, row, &tables[TABLE_EDGES])
		add_records(annotation, functions, row->from, row->count);
	HASHMAP_FOREACH(const struct range_row, row, &tables[TABLE_RANGES])
		add_records(annotation, functions, row->first, row->count);
	HASHMAP_FOREACH(const struct access_row, row, &tables[TABLE_ACCESSES])
		add_records(annotation, functions, row->frame, row->count);
	HASHMAP_FOREACH(const struct instruction_row, row, &tables[TABLE_INSTRUCTIONS])
		add_records(annotation, functions, row->frame, row->count);
}

static int compare_functions(const void *left, const void *right, void *userdata)
{
	const struct annotated_function *a = left, *b = right;

	return COMPARE(b->weight, a->weight)
		       ?: COMPARE(b->records, a->records)
		       ?: query_compare_functions(userdata, a->frame, b->frame);
}

static int rank_functions(struct gathering *gathering)
{
	struct annotation *annotation = gathering->annotation;
	CLEANUP(hashmap_deinit)
	struct hashmap functions = hashmap_make(sizeof(uint32_t), sizeof(struct annotated_function),
						HASHMAP_LIMIT_MAX);

	HASHMAP_FOREACH(const uint32_t, frame, &gathering->matched) {
		struct frame function =
			function_of(annotation, read_late(annotation, KIND_FRAME, *frame));
		uint32_t id = dictionary_add(&annotation->query->names, KIND_FRAME, &function);

		if (!hashmap_ensure(&functions, &id, NULL))
			return -ENOMEM;
	}
	annotation->functions = calloc(functions.count + 1, sizeof(*annotation->functions));
	if (!annotation->functions || choose_samples(annotation, &functions) < 0)
		return -ENOMEM;
	count_records(annotation, &functions);
	HASHMAP_FOREACH(const struct annotated_function, function, &functions)
		if (function->samples > 0 || function->records > 0)
			annotation->functions[annotation->n_functions++] = *function;
	qsort_r(annotation->functions, annotation->n_functions, sizeof(*annotation->functions),
		compare_functions, annotation->query);
	annotation->only_callers &= annotation->n_functions == 0;
	return 0;
}

/* ---- Branch counters, which go by name: events may log them in different orders ---- */

/* The start of a line of the event's list of names, and its length: 0 if it has no such. */
static size_t counter_name(const struct annotation *annotation, uint32_t event, size_t index,
			   const char **ret)
{
	const struct dictionary *names = &annotation->query->names;
	const char *at = dictionary_string(names, dictionary_event(names, event)->branch_counters);

	for (; index > 0 && at[0] != '\0'; index--) {
		at = strchrnul(at, '\n');
		at += at[0] == '\n';
	}
	*ret = at;
	return strcspn(at, "\n");
}

int annotation_counter(const struct annotation *annotation, uint32_t event, size_t index)
{
	const char *name;
	size_t length = counter_name(annotation, event, index, &name);

	for (size_t i = 0; i < annotation->n_counters; i++)
		if (strlen(annotation->counters[i]) == length &&
		    memcmp(annotation->counters[i], name, length) == 0)
			return i;
	return -1;
}

static void list_counters(struct annotation *annotation)
{
	struct dictionary *names = &annotation->query->names;

	HASHMAP_FOREACH(const struct range_row, row, &annotation->rows.tables[TABLE_RANGES]) {
		for (size_t i = 0; i < BRANCH_COUNTERS_MAX; i++) {
			const char *name;
			size_t length = counter_name(annotation, row->context.event, i, &name);

			if (length > 0 && annotation->n_counters < ANNOTATE_COUNTERS_MAX &&
			    annotation_counter(annotation, row->context.event, i) < 0)
				annotation->counters[annotation->n_counters++] = dictionary_string(
					names, dictionary_add_bytes(names, name, length));
		}
	}
}

int annotation_new(struct source *source, const struct selection *selection,
		   struct annotation **ret, struct error *err)
{
	CLEANUP(annotation_freep) struct annotation *annotation = calloc(1, sizeof(*annotation));
	struct gathering gathering = {
		.annotation = annotation,
		.matched = hashmap_make(sizeof(uint32_t), sizeof(uint32_t), HASHMAP_LIMIT_MAX),
	};
	int r;

	if (!annotation)
		return error_oom(err);
	if (selection->resolver)
		annotation->rules = resolver_open_rules(selection->resolver);
	annotation->builds =
		hashmap_make(sizeof(uint32_t), sizeof(struct annotated_build), HASHMAP_LIMIT_MAX);
	block_init(&annotation->rows, BLOCK_ROWS_MAX);
	r = query_new(source, selection, TABLES_ALL, EVENTS_ALL, &annotation->query, err);
	if (r >= 0)
		r = query_scan(annotation->query, gather_block, &gathering, err);
	if (r >= 0 && (convert_file_offsets(&gathering) < 0 || rank_functions(&gathering) < 0))
		r = error_oom(err);
	hashmap_deinit(&gathering.matched);
	if (r < 0)
		return r;
	list_counters(annotation);
	if (annotation->query->names.failed)
		return error_oom(err);
	*ret = TAKE_PTR(annotation);
	return 0;
}
