#include "tests/support/discrete.h"

#include "tests/support/test.h"

#include <dlfcn.h>

static const ferry_driver *opencl;

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t count, ferry_device_info *info, ferry_device **device,
                                ferry_error *error) {
    ferry_status status = opencl->open(host, options, count, info, device, error);
    info->flags &= ~(uint32_t)FERRY_DEVICE_SHARED;
    return status;
}

const ferry_driver *discrete_driver(void) {
    static ferry_driver driver;
    void *plugin = dlopen(BUILD_DIRECTORY "/ferry-plugins/opencl.so", RTLD_NOW);
    ck_assert_msg(plugin, "%s", dlerror());
    void *symbol = dlsym(plugin, "ferry_plugin_entry");
    const ferry_plugin *(*entry)(void) = NULL;
    memcpy(&entry, &symbol, sizeof entry);
    opencl = entry()->drivers[0];
    driver = *opencl;
    driver.name = "discrete";
    driver.open = open_device;
    return &driver;
}
