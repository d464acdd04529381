/* Loaded modules, and who may use their variables. */
#include "executor/executor.h"

#include <stdlib.h>
#include <string.h>

static struct module *find_module(const struct executor *executor, uint32_t id) {
    struct module *module;
    HASH_FIND_BYHASHVALUE(hh, executor->modules, &id, sizeof id, id, module);
    return module;
}

static void destroy(struct executor *executor, struct module *module) {
    for (uint32_t i = 0; i < module->variable_count; i++)
        if (module->variables[i].initial)
            executor->device->snapshot_free(module->variables[i].initial);
    if (module->loaded)
        executor->device->module_unload(module->loaded);
    executor->unstarted_modules -= module->unstarted;
    free(module->variables);
    free(module);
}

void module_load(struct executor *executor, const struct load_order *order) {
    const struct device_api *device = executor->device;
    const char *image = (const char *)(order + 1), *symbol = image + order->image_size;
    struct outcome_news news = {.subject = order->module};
    struct module *module = xcalloc(1, sizeof *module);
    module->id = order->module;
    module->unstarted = order->calls_driver;
    executor->unstarted_modules += module->unstarted;
    module->variables = xcalloc(order->variable_count, sizeof *module->variables);
    module->loaded =
        device->module_load(image, order->image_size, symbol, order->prints, &news.error);
    while (!news.error.kind && module->variable_count < order->variable_count) {
        struct module_variable *variable = &module->variables[module->variable_count++];
        symbol += strlen(symbol) + 1;
        if (device->module_variable(module->loaded, symbol, &variable->address, &variable->bytes))
            device->snapshot(variable->address, variable->bytes, &variable->initial, &news.error);
        else
            *variable = (struct module_variable){0};
    }
    executor_exit_if_lost(executor, &news.error);
    if (news.error.kind)
        destroy(executor, module);
    else
        HASH_ADD_BYHASHVALUE(hh, executor->modules, id, sizeof module->id, module->id, module);
    channel_put(&executor->front, NEWS_LOADED, &news, sizeof news);
}

void module_unload(struct executor *executor, uint32_t id) {
    struct module *module = find_module(executor, id);
    if (module) {
        HASH_DEL(executor->modules, module);
        destroy(executor, module);
    }
}

bool op_resolve(const struct executor *executor, const struct plan_op *op,
                struct device_op *resolved) {
    *resolved = (struct device_op){op->kind == PLAN_ZERO ? DEVICE_ZERO : DEVICE_COPY, op->to,
                                   op->from, .bytes = op->bytes};
    if (op->kind == PLAN_LAUNCH) {
        const struct geometry *geometry = (const struct geometry *)(op + 1);
        resolved->kind = DEVICE_LAUNCH;
        resolved->module = find_module(executor, op->module)->loaded;
        resolved->geometry = *geometry;
        resolved->params = geometry + 1;
        return true;
    }
    if (op->module) {
        const struct module_variable *variable =
            &find_module(executor, op->module)->variables[op->to];
        bool reset = op->kind == PLAN_RESET_VARIABLE;
        resolved->to = variable->address;
        resolved->from = reset ? variable->initial : op->from;
        resolved->bytes = reset ? variable->bytes : min_u64(op->bytes, variable->bytes);
    }
    return resolved->bytes;
}

bool turnstile_pass(const struct executor *executor, struct turnstile *turnstile,
                    const struct task *task, bool open) {
    if (turnstile->ticket && turnstile->pass + 1 >= executor->pass &&
        turnstile->ticket < task->ticket)
        return false;
    if (!open)
        *turnstile = (struct turnstile){task->ticket, executor->pass};
    return open;
}

/* Steps through the ops that use a module with variables. */
static struct module *next_use(const struct executor *executor, const struct plan *plan,
                               uint32_t *at, bool *changes) {
    while (plan->has_variables && *at < plan->section_end[PLAN_EPILOGUE]) {
        const struct plan_op *op = plan_op_at(plan, *at);
        struct module *module = op->module ? find_module(executor, op->module) : NULL;
        *at += op->size;
        *changes = op->kind != PLAN_LAUNCH;
        if (module && module->variable_count)
            return module;
    }
    return NULL;
}

bool modules_are_free(struct executor *executor, const struct lane *lane, const struct task *task) {
    const struct plan *plan = task_plan(task);
    struct module *module;
    bool changes, all_free = true;
    for (uint32_t at = sizeof *plan; (module = next_use(executor, plan, &at, &changes));) {
        bool open =
            !module->holders || module->sole_lane == lane || (!changes && !module->changers);
        all_free &= turnstile_pass(executor, &module->turnstile, task, open);
    }
    return all_free;
}

void modules_hold(struct executor *executor, const struct lane *lane, struct task *task) {
    const struct plan *plan = task_plan(task);
    struct module *module;
    bool changes;
    for (uint32_t at = sizeof *plan; (module = next_use(executor, plan, &at, &changes));) {
        module->sole_lane = !module->holders || module->sole_lane == lane ? lane : NULL;
        module->holders++;
        module->changers += changes;
    }
    task->holds_modules = true;
}

bool modules_unstarted(struct executor *executor, const struct task *task, bool starting) {
    const struct plan *plan = task_plan(task);
    bool any = false;
    for (uint32_t at = sizeof *plan;
         executor->unstarted_modules && at < plan->section_end[PLAN_BODY];
         at += plan_op_at(plan, at)->size) {
        struct module *module = find_module(executor, plan_op_at(plan, at)->module);
        any |= module && module->unstarted;
        if (module && module->unstarted && starting) {
            module->unstarted = false;
            executor->unstarted_modules--;
        }
    }
    return any;
}

void modules_release(struct executor *executor, struct task *task) {
    const struct plan *plan = task_plan(task);
    struct module *module;
    bool changes;
    for (uint32_t at = sizeof *plan;
         task->holds_modules && (module = next_use(executor, plan, &at, &changes));) {
        module->holders--;
        module->changers -= changes;
    }
    task->holds_modules = false;
}
