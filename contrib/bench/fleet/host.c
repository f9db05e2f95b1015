#include "host.h"

#include <math.h>
#include <xxhash.h>

#include "base/clock.h"

#define CPUS 8
#define BUSY_CPUS 4
#define FREQUENCY 49
#define THREAD_NAMES 16
#define SERVICE_FUNCTIONS 4096
#define LIBRARY_FUNCTIONS 512
#define FUNCTION_BYTES 1024
#define DEPTH_MIN 12
#define DEPTH_MAX 36
#define LIBRARY N_SERVICES /* in place of a service */

struct place {
	uint32_t service;
	uint32_t function;
	uint32_t offset;
	uint32_t flags;
};

struct known_frame {
	struct place key;
	uint32_t frame;
};

static uint64_t mix(uint64_t a, uint64_t b)
{
	return XXH3_64bits_withSeed(&a, sizeof(a), b);
}

static uint64_t draw(uint64_t *state)
{
	return *state = mix(*state, 1);
}

/* In (0, 1]. */
static double uniform(uint64_t *state)
{
	return ldexp((double)(draw(state) >> 11) + 1, -53);
}

/* Rank r or a later one has the chance (first / r)^0.5, so new ones never stop coming. */
static uint64_t draw_rank(struct simulated_host *host, uint64_t first)
{
	return (uint64_t)fmin((double)first / pow(uniform(&host->random), 2), 1e15);
}

void simulated_host_init(struct simulated_host *host)
{
	host->random = host->number;
	host->frames =
		hashmap_make(sizeof(struct place), sizeof(struct known_frame), HASHMAP_LIMIT_MAX);
	dictionary_init(&host->dictionary);
}

void simulated_host_deinit(struct simulated_host *host)
{
	hashmap_deinit(&host->frames);
	dictionary_deinit(&host->dictionary);
}

/* ---- Names ---- */

static uint32_t text(struct simulated_host *host, const char *before, uint64_t number,
		     const char *after)
{
	char line[128];

	snprintf(line, sizeof(line), "%s%llu%s", before, (unsigned long long)number, after);
	return dictionary_add_string(&host->dictionary, line);
}

static uint32_t function_name(struct simulated_host *host, struct place place)
{
	char stem[64];

	if (place.function == 0 && place.service == LIBRARY)
		return dictionary_add_string(&host->dictionary, COMMON_FUNCTION);
	if (place.function == 0)
		return text(host, "service", place.service, "_handle_request");
	snprintf(stem, sizeof(stem), "part%u_module%u_function", place.service,
		 place.function / 64);
	return text(host, stem, place.function, "");
}

static uint32_t frame_at(struct simulated_host *host, struct place place)
{
	struct known_frame *known = hashmap_ensure(&host->frames, &place, NULL);
	uint64_t start = (place.function + UINT64_C(1)) * FUNCTION_BYTES;

	if (!known || known->frame != 0)
		return known ? known->frame : 0;

	struct object object = {
		.path = place.service == LIBRARY ? text(host, "/usr/lib/libc.so.", 6, "")
						 : text(host, "/srv/service", place.service, ""),
		.build_id = text(host, "b1d", mix(place.service, 0), ""),
	};
	struct frame frame = {
		.address = start + place.offset,
		.start = start,
		.object = dictionary_add(&host->dictionary, KIND_OBJECT, &object),
		.name = function_name(host, place),
		.kind = FRAME_NATIVE,
		.flags = place.flags,
	};

	return known->frame = dictionary_add(&host->dictionary, KIND_FRAME, &frame);
}

static uint32_t add_event(struct simulated_host *host, const char *name, enum stream stream)
{
	struct event event = {
		.frequency = FREQUENCY,
		.name = dictionary_add_string(&host->dictionary, name),
		.stream = stream,
		.unit = UNIT_CYCLES,
	};

	return dictionary_add(&host->dictionary, KIND_EVENT, &event);
}

static struct row_context context_of(struct simulated_host *host, uint32_t event, uint64_t rank)
{
	uint32_t service = host->number % N_SERVICES;
	struct task task = {
		.pid = ID_UNKNOWN,
		.tid = ID_UNKNOWN,
		.uid = 1000,
		.comm = text(host, "worker", rank % THREAD_NAMES, ""),
		.exe = text(host, "/srv/service", service, ""),
		.cgroup = text(host, "/system.slice/service", service, ".service"),
		.unit = text(host, "service", service, ".service"),
	};

	return (struct row_context){ event, dictionary_add(&host->dictionary, KIND_TASK, &task),
				     ID_UNKNOWN, 0 };
}

/* ---- Call stacks ---- */

/* A walk down the service's call graph, in which each function has one usual callee of eight. */
static uint32_t stack_of_rank(struct simulated_host *host, uint64_t rank, struct place *leaf)
{
	struct place place = { .service = host->number % N_SERVICES, .function = 1 };
	uint64_t state = mix(rank, place.service);
	uint64_t depth = DEPTH_MIN + draw(&state) % (DEPTH_MAX - DEPTH_MIN + 1);
	uint64_t ending = draw(&state) % 20;
	uint32_t stack = 0;

	for (uint64_t level = 1; level < depth; level++) {
		uint64_t call = draw(&state) % 32;

		call = call < 8 ? call : 0;
		place.offset = 64 * (call + 1);
		place.flags = FRAME_RETURN;
		stack = dictionary_add_stack(&host->dictionary, stack, frame_at(host, place));
		place.function = 1 + mix(place.function, call) % (SERVICE_FUNCTIONS - 1);
		if (level == 2 && call == 0)
			place.function = 0;
	}
	if (ending < 6) {
		place.service = LIBRARY;
		place.function = ending == 0 ? 0 : 1 + place.function % (LIBRARY_FUNCTIONS - 1);
	}
	*leaf = (struct place){ place.service, place.function, 0, FRAME_ANYWHERE };
	return dictionary_add_stack(&host->dictionary, stack, frame_at(host, *leaf));
}

/* Periods of cycles vary, and so does the time that a cycle takes. */
static int add_samples(struct simulated_host *host, struct block *block, struct total_row *total,
		       uint64_t rank, uint64_t count)
{
	double nsec =
		(double)count * NSEC_PER_SEC / FREQUENCY * (0.95 + uniform(&host->random) / 10);
	struct place leaf;
	struct sample_row row = {
		.context = context_of(host, total->event, rank),
		.stack = stack_of_rank(host, rank, &leaf),
		.end = STACK_WHOLE,
		.count = count,
		.weight = (uint64_t)(nsec * (2.9 + uniform(&host->random) / 5)),
		.cpu_nsec = (uint64_t)nsec,
	};
	struct place at = { leaf.service, leaf.function, 4 * (draw(&host->random) % 16), 0 };
	struct address_row address = { row.context, frame_at(host, at), .count = count,
				       .weight = row.weight };

	total->count += count;
	total->weight += row.weight;
	total->busy_usec += row.cpu_nsec / NSEC_PER_USEC;
	return block_add(block, TABLE_SAMPLES, &row) ?: block_add(block, TABLE_ADDRESSES, &address);
}

static struct total_row total_of(const struct block *block, uint32_t event)
{
	return (struct total_row){ .event = event,
				   .start = block->start,
				   .length_usec = block->end - block->start };
}

/* Half of the stacks are the service's most frequent ones, and the others are seen once. */
static int fill_stacks(struct simulated_host *host, struct block *block)
{
	struct total_row total = total_of(block, add_event(host, "cycles", STREAM_CPU));
	uint32_t frequent = host->stacks / 2;
	double samples = (double)total.length_usec / USEC_PER_SEC * BUSY_CPUS * FREQUENCY;
	double scale = samples / (log(frequent) + 0.6);
	int r = 0;

	for (uint32_t rank = 1; rank <= frequent && r >= 0; rank++)
		r = add_samples(host, block, &total, rank,
				1 + (uint64_t)(scale / rank * (0.5 + uniform(&host->random))));
	while (r >= 0 && block->tables[TABLE_SAMPLES].count < host->stacks)
		r = add_samples(host, block, &total, draw_rank(host, frequent + 1), 1);
	return r ?: block_add(block, TABLE_TOTALS, &total);
}

/* ---- Branches and memory ---- */

static uint32_t site_of_rank(struct simulated_host *host, uint64_t rank, uint32_t shift)
{
	uint64_t spot = mix(rank, 0);

	return frame_at(host, (struct place){ host->number % N_SERVICES, spot % SERVICE_FUNCTIONS,
					      32 * (spot >> 32 & 15) + shift, 0 });
}

static int add_site(struct simulated_host *host, struct block *block, struct total_row *branches,
		    struct total_row *memory, uint64_t rank)
{
	uint64_t count = 1 + (uint64_t)(2000 / (double)rank * (0.5 + uniform(&host->random)));
	uint64_t taken = 16 * count, missed = draw(&host->random) % count;
	uint64_t cycles = taken * 8 + draw(&host->random) % (taken * 8);
	struct row_context branch = context_of(host, branches->event, rank);
	struct row_context op = context_of(host, memory->event, rank);
	uint32_t first = site_of_rank(host, rank, 0), last = site_of_rank(host, rank, 24);
	struct edge_row edge = { branch,
				 last,
				 site_of_rank(host, rank + 1, 0),
				 BRANCH_CONDITIONAL,
				 0,
				 taken,
				 missed,
				 taken - missed,
				 cycles,
				 taken };
	struct range_row range = { .context = branch,
				   .first = first,
				   .last = last,
				   .count = taken,
				   .cycles = cycles,
				   .timed = taken };
	struct access_row access = {
		.context = op,
		.frame = first,
		.source = { .op = MEMORY_LOAD,
			    .level = rank % 8 == 0 ? LEVEL_RAM : LEVEL_L1,
			    .hit = true },
		.bucket = latency_bucket(cycles / count),
		.count = count,
		.latency = cycles,
	};
	struct instruction_row instruction = { op, first, INSTRUCTION_OP, count, cycles / 2 };

	branches->count += count;
	memory->count += count;
	return block_add(block, TABLE_EDGES, &edge)
		       ?: block_add(block, TABLE_RANGES, &range)
		       ?: block_add(block, TABLE_ACCESSES, &access)
		       ?: block_add(block, TABLE_INSTRUCTIONS, &instruction);
}

static int fill_sites(struct simulated_host *host, struct block *block)
{
	struct total_row branches = total_of(block, add_event(host, "cycles:b", STREAM_BRANCHES));
	struct total_row memory = total_of(block, add_event(host, "ibs_op", STREAM_MEMORY));
	uint32_t frequent = host->sites / 2;
	int r = 0;

	for (uint32_t i = 1; i <= host->sites && r >= 0; i++)
		r = add_site(host, block, &branches, &memory,
			     i <= frequent ? i : draw_rank(host, frequent + 1));
	return r ?: block_add(block, TABLE_TOTALS, &branches)
			 ?: block_add(block, TABLE_TOTALS, &memory);
}

int simulated_host_fill(struct simulated_host *host, struct block *block)
{
	struct host description = {
		.hostname = text(host, "host", host->number, ""),
		.machine_id = text(host, "", mix(host->number, 0), ""),
		.cpus = CPUS,
	};
	int r = fill_stacks(host, block);

	if (r >= 0 && host->sites > 0)
		r = fill_sites(host, block);
	block->host = dictionary_add(&host->dictionary, KIND_HOST, &description);
	return host->dictionary.failed ? -ENOMEM : r;
}
