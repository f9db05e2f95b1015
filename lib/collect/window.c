#include "collect/window.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/clock.h"
#include "collect/python.h"
#include "process/cgroup.h"

#define NAME_BYTES_MAX 4096

struct window *window_new(struct origin *origin, size_t n_tables)
{
	CLEANUP(window_freep)
	struct window *window = calloc(1, sizeof(*window) + n_tables * sizeof(*window->tables));

	if (!window)
		return NULL;
	window->origin = origin_ref(origin);
	window->n_tables = n_tables;
	window->jit_sites = jit_sites_make(&window->n_waiting);
	window->totals = calloc(origin->n_events, sizeof(*window->totals));
	window->times = calloc(n_tables * origin->n_events, sizeof(*window->times));
	if (!window->totals || !window->times)
		return NULL;
	for (size_t i = 0; i < origin->n_events; i++)
		window->totals[i].event = origin->events[i].id;
	return TAKE_PTR(window);
}

void window_free(struct window *window)
{
	if (!window)
		return;
	for (size_t i = 0; i < window->n_tables; i++)
		cpu_table_free(window->tables[i]);
	origin_unref(window->origin);
	jit_sites_deinit(&window->jit_sites);
	free(window->totals);
	free(window->times);
	free(window);
}

struct namer {
	struct labeller *labeller;
	struct dictionary *dictionary;
	struct translation origin;
	const struct cpu_table *table;
	const struct jit_sites *jit_sites;
	struct hashmap objects;
	struct hashmap frames;
	struct block *block; /* where the rows of `table` go */
	int result;          /* of adding them */

	/* These two are of `table`. Its ids in the dictionary, or 0 if they are not named yet. */
	uint32_t *ids[N_KINDS];
	/* The callers of the stack that was named last, root first. The next shares most of them.
	 */
	struct named_frame *callers;
	size_t n_callers;
	size_t callers_capacity;
};

struct named_object {
	const struct binary *binary;
	uint32_t id;
};

struct named_frame {
	struct place place;
	uint32_t id;
};

static void namer_deinit(struct namer *namer)
{
	translation_deinit(&namer->origin);
	hashmap_deinit(&namer->objects);
	hashmap_deinit(&namer->frames);
	free(namer->callers);
}

static uint32_t name_object(struct namer *namer, const struct binary *binary)
{
	struct named_object *known = hashmap_ensure(&namer->objects, &binary, NULL);
	const struct binary_info *info = binary_info(binary);

	if (known && known->id != 0)
		return known->id;

	struct object object = {
		.path = dictionary_add_string(namer->dictionary, info->path),
		.build_id = dictionary_add_string(namer->dictionary, info->build_id),
		.segments = dictionary_add_bytes(namer->dictionary, info->segments,
						 info->n_segments * sizeof(*info->segments)),
		.flags = info->flags,
	};
	uint32_t id = dictionary_add(namer->dictionary, KIND_OBJECT, &object);

	if (known)
		known->id = id;
	return id;
}

static struct symbol symbol_at(const struct place *place)
{
	bool is_return = place->flags & FRAME_RETURN;

	if (place->kind == FRAME_DATA)
		return binary_variable(place->binary, place->address);

	struct symbol symbol = binary_function(place->binary, place->address - is_return);

	if (!symbol.name && symbol.unnamed_size == 0)
		symbol.start = place->address;
	return symbol;
}

/* Anyone can run a program with huge names, which would push all history out of the store. */
static uint32_t add_name(struct dictionary *dictionary, const char *name)
{
	char cut[NAME_BYTES_MAX];

	if (!name || strnlen(name, sizeof(cut)) < sizeof(cut))
		return dictionary_add_string(dictionary, name);
	snprintf(cut, sizeof(cut), "%.*s...%016" PRIx64, NAME_BYTES_MAX - 20, name,
		 (uint64_t)XXH3_64bits(name, strnlen(name, 64 * KIB)));
	return dictionary_add_string(dictionary, cut);
}

/* A named one keeps no address, so that all of a function's compilations are one frame. */
static uint32_t name_jit_site(struct namer *namer, const struct place *place)
{
	struct frame frame = { .kind = FRAME_JIT, .flags = FRAME_ANYWHERE };
	const char *name, *script;

	if (jit_sites_function(namer->jit_sites, place->address, &name, &script)) {
		struct object object = {
			.path = add_name(namer->dictionary, script),
			.flags = OBJECT_FILE_OFFSETS,
		};

		frame.object = dictionary_add(namer->dictionary, KIND_OBJECT, &object);
		frame.name = add_name(namer->dictionary, name);
	} else {
		frame.object = name_object(namer, place->binary);
		frame.address = frame.start =
			jit_sites_at(namer->jit_sites, place->address)->offset;
		frame.flags = place->flags & ~PLACE_JIT_SITE;
	}
	return dictionary_add(namer->dictionary, KIND_FRAME, &frame);
}

static uint32_t name_new_frame(struct namer *namer, const struct place *place)
{
	static const char *const markers[] = {
		[MARKER_OVERFLOW] = "[overflow]",
		[MARKER_TRUNCATED] = "[truncated]",
		[MARKER_INCOMPLETE] = "[incomplete]",
		[MARKER_EXEC] = "[exec]",
		[MARKER_EXIT] = "[exit]",
		[MARKER_SKID] = "[skid]",
		[MARKER_GUEST] = "[guest]",
		[MARKER_EXCLUDED] = "[excluded]",
	};
	struct frame frame = {
		.address = place->address,
		.start = place->address,
		.kind = place->kind,
		.flags = place->flags,
	};

	if (place->flags & PLACE_JIT_SITE)
		return name_jit_site(namer, place);
	if (place->kind == FRAME_MARKER)
		return dictionary_add_marker(namer->dictionary, markers[place->address]);
	if (place->binary) {
		struct symbol symbol = symbol_at(place);

		frame.object = name_object(namer, place->binary);
		frame.name = add_name(namer->dictionary, symbol.name);
		frame.start = symbol.start;
		frame.size = symbol.unnamed_size;
	}
	return dictionary_add(namer->dictionary, KIND_FRAME, &frame);
}

static uint32_t name_frame(struct namer *namer, const struct place *place)
{
	/* Such a place means something else in each table, so it cannot be remembered. */
	if (place->kind == FRAME_PYTHON)
		return python_name_place(namer->table, place, namer->dictionary);

	struct named_frame *known = hashmap_ensure(&namer->frames, place, NULL);

	if (!known)
		return name_new_frame(namer, place);
	if (known->id == 0)
		known->id = name_new_frame(namer, place);
	return known->id;
}

/* An interrupt that arrived in the tagged instruction's own function found that one's callers. */
static bool skid_stayed_in_function(const struct place *places, size_t count)
{
	return count >= 3 && places[1].kind == FRAME_MARKER && places[1].address == MARKER_SKID &&
	       places[0].binary && places[0].binary == places[2].binary &&
	       symbol_at(&places[0]).start == symbol_at(&places[2]).start;
}

static uint32_t name_stack(struct namer *namer, uint32_t id)
{
	size_t count;
	const struct place *places = cpu_table_stack(namer->table, id, &count);
	size_t first_caller = skid_stayed_in_function(places, count) ? 3 : 1;
	uint32_t stack = 0;

	if (!ARRAY_RESERVE(namer->callers, namer->callers_capacity, count)) {
		namer->dictionary->failed = true;
		return 0;
	}
	for (size_t i = count, depth = 0; i-- > first_caller; depth++) {
		struct named_frame *caller = &namer->callers[depth];

		if (depth >= namer->n_callers ||
		    memcmp(&caller->place, &places[i], sizeof(*places)) != 0) {
			caller->place = places[i];
			caller->id = dictionary_add_stack(namer->dictionary, stack,
							  name_frame(namer, &places[i]));
			namer->n_callers = depth + 1;
		}
		stack = caller->id;
	}
	return dictionary_add_stack(namer->dictionary, stack, name_frame(namer, &places[0]));
}

static uint32_t name_task(const struct namer *namer, const struct identity *identity)
{
	struct dictionary *dictionary = namer->dictionary;
	struct task task = { .pid = ID_UNKNOWN, .tid = ID_UNKNOWN, .uid = ID_UNKNOWN };

	if (identity) {
		const char *unit;
		size_t unit_length = cgroup_unit(identity->cgroup, &unit);
		struct labels labels = labeller_find(namer->labeller, identity->cgroup);

		task = (struct task){
			.pid = identity->pid,
			.tid = identity->tid,
			.uid = identity->uid,
			.comm = dictionary_add_string(dictionary, identity->comm),
			.exe = dictionary_add_string(dictionary, identity->exe),
			.cgroup = dictionary_add_string(dictionary, identity->cgroup),
			.unit = dictionary_add_bytes(dictionary, unit, unit_length),
			.container = dictionary_add_string(dictionary, labels.container),
			.pod = dictionary_add_string(dictionary, labels.pod),
			.pod_namespace = dictionary_add_string(dictionary, labels.pod_namespace),
		};
	}
	return dictionary_add(dictionary, KIND_TASK, &task);
}

static uint32_t name_new_id(struct namer *namer, enum kind kind, uint32_t id)
{
	if (kind == KIND_FRAME)
		return name_frame(namer, cpu_table_frame(namer->table, id));
	if (kind == KIND_STACK)
		return name_stack(namer, id);
	return name_task(namer, cpu_table_task(namer->table, id));
}

static uint32_t name_id(void *userdata, enum kind kind, uint32_t id)
{
	struct namer *namer = userdata;
	uint32_t *ids = namer->ids[kind];

	if (!ids)
		return translation_apply(&namer->origin, kind, id);
	if (ids[id] == 0)
		ids[id] = name_new_id(namer, kind, id);
	return ids[id];
}

static struct row_context name_context(void *userdata, struct row_context context)
{
	context.event = name_id(userdata, KIND_EVENT, context.event);
	context.task = name_id(userdata, KIND_TASK, context.task);
	return context;
}

static uint32_t name_tallied_frame(void *userdata, const struct place *place)
{
	return name_frame(userdata, place);
}

static uint32_t name_leaf(void *userdata, const struct place *leaf)
{
	struct namer *namer = userdata;

	return dictionary_add_stack(namer->dictionary, 0, name_frame(namer, leaf));
}

static void add_named_row(void *userdata, enum table table, const void *row)
{
	struct namer *namer = userdata;

	namer->result = namer->result ?: block_add(namer->block, table, row);
}

static int name_table(struct namer *namer, const struct cpu_table *table, struct block *block)
{
	AUTO_FREE uint32_t *frames = calloc(table->frames.count + 1, sizeof(*frames));
	AUTO_FREE uint32_t *stacks = calloc(table->stacks.index.count + 1, sizeof(*stacks));
	AUTO_FREE uint32_t *tasks = calloc(table->tasks.count + 1, sizeof(*tasks));

	if (!frames || !stacks || !tasks)
		return -ENOMEM;
	namer->table = table;
	namer->ids[KIND_FRAME] = frames;
	namer->ids[KIND_STACK] = stacks;
	namer->ids[KIND_TASK] = tasks;
	namer->n_callers = 0;
	namer->block = block;
	namer->result = block_merge(block, &table->block, name_id, namer);
	tallies_pour(&table->tallies, &(struct row_sink){ name_context, name_tallied_frame,
							  name_leaf, add_named_row, namer });
	return namer->result;
}

/* Rows of different CPUs never merge, so only a small index is needed, which stays in the cache. */
static int name_cpus(struct namer *namer, const struct window *window, struct block *block)
{
	CLEANUP(block_deinit) struct block one;

	block_init(&one, BLOCK_ROWS_MAX);
	for (size_t i = 0; i < window->n_tables; i++) {
		int r = window->tables[i] ? name_table(namer, window->tables[i], &one) : 0;

		if (r < 0)
			return r;
		for (enum table table = 0; table < N_TABLES; table++) {
			const struct hashmap *rows = &one.tables[table];

			if (rows->count == 0)
				continue;

			void *room = hashmap_append(&block->tables[table], rows->count);

			if (!room)
				return -ENOSPC;
			memcpy(room, rows->entries, (size_t)rows->count * rows->entry_size);
		}
		block_clear(&one);
	}
	return 0;
}

static struct total_row *total_of(const struct block *block, uint32_t event)
{
	return hashmap_find(&block->tables[TABLE_TOTALS], &(struct total_row){ .event = event });
}

static uint64_t scaled(uint64_t weight, const struct event_times *times)
{
	if (times->running_nsec == 0 || times->running_nsec >= times->enabled_nsec)
		return weight;

	unsigned __int128 result =
		(unsigned __int128)weight * times->enabled_nsec / times->running_nsec;

	return MIN(result, UINT64_MAX);
}

static void scale_weights(struct namer *namer, const struct window *window, struct block *block)
{
	const struct origin *origin = window->origin;

	for (size_t i = 0; i < origin->n_events; i++) {
		uint32_t event =
			translation_apply(&namer->origin, KIND_EVENT, origin->events[i].id);

		HASHMAP_FOREACH(struct sample_row, row, &block->tables[TABLE_SAMPLES]) {
			size_t cpu = row->context.cpu;

			if (row->context.event == event && cpu < window->n_tables)
				row->weight = scaled(row->weight,
						     &window->times[cpu * origin->n_events + i]);
		}
	}
}

/* Totals are summed from the rows, so the two cannot disagree. */
static void settle_totals(struct block *block, const struct dictionary *dictionary)
{
	HASHMAP_FOREACH(struct total_row, total, &block->tables[TABLE_TOTALS]) {
		total->lost += total->count;
		total->count = 0;
	}
	HASHMAP_FOREACH(struct sample_row, row, &block->tables[TABLE_SAMPLES]) {
		struct total_row *total = total_of(block, row->context.event);

		total->lost -= row->count;
		total->count += row->count;
		total->exact += row->context.flags & ROW_EXACT ? row->count : 0;
		total->weight = add_saturating(total->weight, row->weight);
		if (row->context.flags & ROW_IDLE)
			total->idle_weight = add_saturating(total->idle_weight, row->weight);
	}
	HASHMAP_FOREACH(struct total_row, total, &block->tables[TABLE_TOTALS])
		if (dictionary_event(dictionary, total->event)->unit == UNIT_NANOSECONDS)
			total->busy_usec = (total->weight - total->idle_weight) / NSEC_PER_USEC;
}

/* Only an event that asked for exact addresses can fall short of them. IBS always asks. */
static void settle_precision(struct namer *namer, const struct origin *origin, struct block *block)
{
	HASHMAP_FOREACH(struct total_row, total, &block->tables[TABLE_TOTALS]) {
		bool asked = false;

		for (size_t i = 0; i < origin->n_events; i++) {
			const struct origin_event *event = &origin->events[i];

			if (translation_apply(&namer->origin, KIND_EVENT, event->id) ==
			    total->event)
				asked |= event->precise || event->ibs.kind != IBS_NONE;
		}
		total->imprecise = asked ? total->count - total->exact : 0;
		total->exact = asked ? total->exact : 0;
	}
}

int window_name(const struct window *window, struct labeller *labeller,
		struct dictionary *dictionary, struct block *block)
{
	CLEANUP(namer_deinit)
	struct namer namer = {
		.labeller = labeller,
		.dictionary = dictionary,
		.jit_sites = &window->jit_sites,
		.origin = { .from = &window->origin->dictionary, .to = dictionary },
		.objects = hashmap_make(sizeof(void *), sizeof(struct named_object), UINT32_MAX),
		.frames =
			hashmap_make(sizeof(struct place), sizeof(struct named_frame), UINT32_MAX),
	};
	int r = 0;

	block->start = window->start;
	block->end = window->end;
	block->host = translation_apply(&namer.origin, KIND_HOST, window->origin->host);
	for (size_t i = 0; r == 0 && i < window->origin->n_events; i++) {
		struct total_row total = window->totals[i];

		total.event = translation_apply(&namer.origin, KIND_EVENT, total.event);
		r = block_add(block, TABLE_TOTALS, &total);
	}
	if (r == 0 && window->n_tables == 1 && window->tables[0])
		r = name_table(&namer, window->tables[0], block);
	else if (r == 0)
		r = name_cpus(&namer, window, block);
	if (r < 0 || dictionary->failed)
		return r < 0 ? r : -ENOMEM;
	scale_weights(&namer, window, block);
	settle_totals(block, dictionary);
	settle_precision(&namer, window->origin, block);
	return 0;
}
