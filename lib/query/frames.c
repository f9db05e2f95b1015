/* What a query makes of frames and stacks: their functions, and the filters that they pass. */
#include <fnmatch.h>

#include "base/array.h"
#include "debuginfo/demangle.h"
#include "query/place.h"
#include "query/query.h"

/* Set in a remembered answer, so that 0 can mean "not asked yet". */
#define MARK_KNOWN 0x80

static bool function_matches(struct query *query, uint32_t function);

/* The functions that a frame stands for, the outermost first. `room` may come to hold them. */
static size_t frame_functions(struct query *query, uint32_t id, struct source_frame *room,
			      const struct source_frame **ret)
{
	if (query->selection.inlined)
		return query_frame_chain(query, id, ret);
	room->function = query->segment.functions[id] ?: query_outer_function(query, id);
	*ret = room;
	return 1;
}

static bool are_twins(const struct frame *a, const struct frame *b)
{
	return a->start == b->start && a->object == b->object && a->name == b->name &&
	       a->file == b->file && a->kind == b->kind;
}

static bool is_named_late(struct query *query, uint32_t id)
{
	struct frame named;

	return query_name_late(query, id, &named);
}

struct twins {
	uint32_t first;
	uint32_t last;
};

/*
 * The frames around one that have the same function and marks. A chunk's frames are in the order of
 * their addresses, so one answer serves many.
 */
static struct twins find_twins(struct query *query, uint32_t id)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	const struct frame *frame = dictionary_frame(dictionary, id);
	uint32_t count = dictionary_count(dictionary, KIND_FRAME);
	struct twins twins = { id, id };

	if (id == 0 || query->selection.inlined)
		return twins;

	bool late = query_may_name_late(query, frame);

	if (late && is_named_late(query, id))
		return twins;
	while (twins.first > 1 && are_twins(frame, dictionary_frame(dictionary, twins.first - 1)) &&
	       !(late && is_named_late(query, twins.first - 1)))
		twins.first--;
	while (twins.last + 1 < count &&
	       are_twins(frame, dictionary_frame(dictionary, twins.last + 1)) &&
	       !(late && is_named_late(query, twins.last + 1)))
		twins.last++;
	return twins;
}

static uint32_t find_function(struct query *query, uint32_t id)
{
	bool matches = query_match_frame(query, id) & MATCH_ALL;
	const struct source_frame *chain;
	struct source_frame room;
	size_t count = frame_functions(query, id, &room, &chain);

	for (size_t i = 0; matches && i < count; i++)
		if ((count == 1 || function_matches(query, chain[i].function)) &&
		    !hashmap_ensure(&query->matching, &chain[i].function, NULL))
			query->names.failed = true;
	return chain[count - 1].function;
}

uint32_t query_function(struct query *query, uint32_t id)
{
	uint32_t *known = query->segment.functions;

	if (known[id] != 0)
		return known[id];

	uint32_t function = find_function(query, id);

	for (struct twins twins = find_twins(query, id); twins.first <= twins.last; twins.first++)
		known[twins.first] = function;
	return function;
}

static uint32_t extend_stack(struct query *query, uint32_t stack, uint32_t frame)
{
	uint32_t innermost = query_function(query, frame);
	const struct source_frame *chain = NULL;
	size_t count = query->selection.inlined ? query_frame_chain(query, frame, &chain) : 1;

	for (size_t i = 0; i + 1 < count; i++)
		stack = dictionary_add_stack(&query->names, stack, chain[i].function);
	return dictionary_add_stack(&query->names, stack, innermost);
}

uint32_t query_function_stack(struct query *query, uint32_t id)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	uint32_t *known = query->segment.function_stacks;
	size_t depth = 0;

	for (; id != 0 && known[id] == 0; id = dictionary_stack(dictionary, id)->parent) {
		if (!ARRAY_RESERVE(query->path, query->path_capacity, depth + 1)) {
			query->names.failed = true;
			return 0;
		}
		query->path[depth++] = id;
	}

	uint32_t result = known[id];

	while (depth > 0) {
		uint32_t node = query->path[--depth];

		result = known[node] =
			extend_stack(query, result, dictionary_stack(dictionary, node)->frame);
	}
	return result;
}

static bool spelling_matches(const char *raw, const char *wanted, bool glob)
{
	struct demangled room;

	if (!glob)
		return streq(raw, wanted) || demangles_to(raw, wanted);
	return fnmatch(wanted, raw, 0) == 0 ||
	       fnmatch(wanted, demangle(raw, true, &room), 0) == 0 ||
	       fnmatch(wanted, demangle(raw, false, &room), 0) == 0;
}

static bool symbol_matches(const char *raw, const char *wanted, bool glob)
{
	size_t length = symbol_stem_length(raw);
	char stem[DEMANGLED_MAX];

	if (spelling_matches(raw, wanted, glob))
		return true;
	if (raw[length] == '\0' || length >= sizeof(stem))
		return false;
	*(char *)mempcpy(stem, raw, length) = '\0';
	return spelling_matches(stem, wanted, glob);
}

/* The string in `names` by which --symbol knows a function: its raw name, or "libfoo.so+0x1a40". */
static uint32_t function_name(struct query *query, uint32_t function)
{
	uint32_t name = dictionary_frame(&query->names, function)->name;
	struct place place;

	if (name != 0)
		return name;
	place_describe(&query->names, function, &place);
	return dictionary_add_string(&query->names, place.label);
}

static bool name_matches(struct query *query, uint32_t name)
{
	const struct filter *filter = &query->selection.filters[KEY_SYMBOL];
	bool added;
	struct symbol_verdict *verdict = hashmap_ensure(&query->symbols, &name, &added);

	if (!verdict) {
		query->names.failed = true;
		return false;
	}
	for (size_t i = 0; added && i < filter->count && !verdict->matches; i++)
		verdict->matches = symbol_matches(dictionary_string(&query->names, name),
						  filter->values[i], query->globs[i]);
	return verdict->matches;
}

static bool function_matches(struct query *query, uint32_t function)
{
	size_t known = query->verdicts_capacity;

	if (!selection_has(&query->selection, KEY_SYMBOL))
		return true;
	if (!ARRAY_RESERVE(query->verdicts, query->verdicts_capacity, (size_t)function + 1)) {
		query->names.failed = true;
		return false;
	}
	memset(query->verdicts + known, 0, query->verdicts_capacity - known);
	if (query->verdicts[function] == 0)
		query->verdicts[function] =
			MARK_KNOWN | name_matches(query, function_name(query, function));
	return query->verdicts[function] != MARK_KNOWN;
}

/* "libfoo.so+0x1a40" goes on meaning that code once it has a name. */
static bool stored_label_matches(const struct query *query, uint32_t id)
{
	const struct filter *filter = &query->selection.filters[KEY_SYMBOL];
	const struct frame *frame = dictionary_frame(query->segment.dictionary, id);
	uint32_t path = dictionary_object(query->segment.dictionary, frame->object)->path;
	const char *base = path_base(dictionary_string(query->segment.dictionary, path));

	for (size_t i = 0; i < filter->count; i++) {
		const char *offset = startswith(filter->values[i], base);
		char *end = NULL;

		if (path != 0 && offset && startswith(offset, "+0x") &&
		    strtoull(offset, &end, 16) == frame->start && *end == '\0')
			return true;
	}
	return false;
}

static unsigned match_symbol(struct query *query, uint32_t id)
{
	uint32_t name = dictionary_frame(query->segment.dictionary, id)->name;
	const unsigned all = MATCH_ALL | MATCH_INNERMOST;
	const struct source_frame *chain;
	struct source_frame room;

	if (!selection_has(&query->selection, KEY_SYMBOL))
		return all;
	if (name != 0 && !query->selection.inlined)
		return name_matches(query, query_keep(query, KIND_STRING, name)) ? all : 0;
	if (!query->selection.inlined && stored_label_matches(query, id))
		return all;
	for (size_t count = frame_functions(query, id, &room, &chain), i = count; i > 0; i--)
		if (function_matches(query, chain[i - 1].function))
			return i == count ? all : MATCH_ALL;
	return 0;
}

static unsigned mark_frame(struct query *query, uint32_t id)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	const struct selection *selection = &query->selection;
	const struct object *object =
		dictionary_object(dictionary, dictionary_frame(dictionary, id)->object);
	unsigned named = match_symbol(query, id);
	uint32_t hits = 0;

	if (selection_accepts_text(selection, KEY_BINARY,
				   dictionary_string(dictionary, object->path)))
		hits |= KEY_BIT(KEY_BINARY);
	if (selection_accepts_text(selection, KEY_BUILD,
				   dictionary_string(dictionary, object->build_id)))
		hits |= KEY_BIT(KEY_BUILD);
	if (named != 0)
		hits |= KEY_BIT(KEY_SYMBOL);
	query->hits |= hits;
	if (hits == FRAME_KEYS)
		return MATCH_SCOPE | named;
	return (hits | KEY_BIT(KEY_SYMBOL)) == FRAME_KEYS ? MATCH_SCOPE : 0;
}

unsigned query_match_frame(struct query *query, uint32_t frame)
{
	uint8_t *marks = query->segment.frame_marks;

	if (marks[frame] == 0) {
		struct twins twins = find_twins(query, frame);

		memset(marks + twins.first, (int)mark_frame(query, frame) | MARK_KNOWN,
		       twins.last - twins.first + 1);
	}
	return marks[frame] & ~MARK_KNOWN;
}

/* Parents come before their children, so one pass does it. */
static void mark_stacks(struct query *query)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	uint32_t count = dictionary_count(dictionary, KIND_STACK);
	uint8_t *marks = query->segment.stack_marks;

	/* A source may give stack 0 to the samples whose frames all fail the filters. */
	marks[0] = query->needs.by_binary ? 0 : MATCH_SCOPE;
	for (uint32_t id = 1; id < count; id++) {
		const struct stack *stack = dictionary_stack(dictionary, id);

		marks[id] = marks[stack->parent] | query_match_frame(query, stack->frame);
	}
	query->segment.stacks_marked = true;
}

unsigned query_match_stack(struct query *query, uint32_t stack)
{
	if (!query->segment.stacks_marked)
		mark_stacks(query);
	return query->segment.stack_marks[stack];
}

/* ---- Patterns ---- */

static void find_literal_symbol(struct query *query, uint32_t name)
{
	const struct filter *filter = &query->selection.filters[KEY_SYMBOL];
	bool added = false;

	if (!hashmap_ensure(&query->symbols, &name, &added))
		query->names.failed = true;
	for (size_t i = 0; added && i < filter->count; i++)
		if (query->globs[i] && symbol_matches(dictionary_string(&query->names, name),
						      filter->values[i], false))
			query->globs[i] = false;
}

/* "operator[]" and Go's "main.(*T).run" are names first, and patterns only if they name nothing. */
static int find_literal_symbols(void *userdata, UNUSED const struct block *block,
				UNUSED struct error *err)
{
	struct query *query = userdata;
	uint32_t count = dictionary_count(query->segment.dictionary, KIND_FRAME);

	if (query->segment.names_searched)
		return 0;
	query->segment.names_searched = true;
	for (uint32_t id = 1; id < count; id++) {
		const struct source_frame *chain;
		struct source_frame room;

		for (size_t i = frame_functions(query, id, &room, &chain); i > 0; i--)
			find_literal_symbol(query, function_name(query, chain[i - 1].function));
	}
	return 0;
}

int query_settle_globs(struct query *query, struct error *err)
{
	const struct filter *filter = &query->selection.filters[KEY_SYMBOL];
	bool any = false;
	int r;

	for (size_t i = 0; i < filter->count; i++) {
		query->globs[i] = strpbrk(filter->values[i], "*?[");
		any = any || query->globs[i];
	}
	query->needs.names_only = true;
	r = any ? query_scan(query, find_literal_symbols, query, err) : 0;
	query->needs.names_only = false;
	hashmap_deinit(&query->symbols);
	return r;
}
