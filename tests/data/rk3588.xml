<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x1" complete_nodeset="0x1" allowed_cpuset="0x000000ff" allowed_nodeset="0x1">
    <info name="Source" value="An RK3588, written from its device tree and not read from a board"/>
    <object type="NUMANode" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="L3Cache" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x1" complete_nodeset="0x1" cache_size="3145728" depth="3" cache_type="0">
      <object type="L2Cache" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x1" complete_nodeset="0x1" cache_size="131072" depth="2" cache_type="0">
        <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x1" complete_nodeset="0x1" cache_size="131072" depth="2" cache_type="0">
        <object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x1" complete_nodeset="0x1" cache_size="131072" depth="2" cache_type="0">
        <object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x1" complete_nodeset="0x1" cache_size="131072" depth="2" cache_type="0">
        <object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x1" complete_nodeset="0x1" cache_size="524288" depth="2" cache_type="0">
        <object type="Core" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x1" complete_nodeset="0x1" cache_size="524288" depth="2" cache_type="0">
        <object type="Core" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x1" complete_nodeset="0x1" cache_size="524288" depth="2" cache_type="0">
        <object type="Core" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
      <object type="L2Cache" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x1" complete_nodeset="0x1" cache_size="524288" depth="2" cache_type="0">
        <object type="Core" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x1" complete_nodeset="0x1">
          <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x1" complete_nodeset="0x1"/>
        </object>
      </object>
    </object>
  </object>
  <cpukind cpuset="0x0000000f">
    <info name="FrequencyMaxMHz" value="1800"/>
  </cpukind>
  <cpukind cpuset="0x00000030">
    <info name="FrequencyMaxMHz" value="2256"/>
  </cpukind>
  <cpukind cpuset="0x000000c0">
    <info name="FrequencyMaxMHz" value="2352"/>
  </cpukind>
</topology>
