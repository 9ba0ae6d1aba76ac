// What differs between two neighbouring releases, and the apiserver flags that bring the differences out.

export interface Api {
  apiVersion: string;
  kind: string;
  plural: string;
  /** The path of its collection; in the namespace `default` if it is namespaced. */
  path: string;
  /** A valid object. */
  object: (name: string) => any;
}

export interface Skew {
  oldFlags: string[];
  newFlags: string[];
  /** Only the new release serves these. The old one lacks the whole group of the first two. */
  deviceClasses: Api;
  resourceClaims: Api;
  volumeAttributesClasses: Api;
  /** Only the old release serves this. */
  leaseCandidates: Api;
  /** A pod spec with a field that the old release has never heard of, and that field's name. */
  newField: { name: string; podSpec: object };
}

export const CONTAINER = { name: 'app', image: 'registry.invalid/app' };

function api(apiVersion: string, kind: string, plural: string, scope: string, content: object): Api {
  return {
    apiVersion,
    kind,
    plural,
    path: `/apis/${apiVersion}${scope}/${plural}`,
    object: (name) => ({ apiVersion, kind, metadata: { name }, ...content }),
  };
}

function apis(versions: { resource: string; storage: string; coordination: string }) {
  const resource = `resource.k8s.io/${versions.resource}`;
  const storage = `storage.k8s.io/${versions.storage}`;
  const coordination = `coordination.k8s.io/${versions.coordination}`;
  const namespaced = '/namespaces/default';
  const strategy =
    versions.coordination === 'v1alpha1'
      ? { preferredStrategies: ['OldestEmulationVersion'] }
      : { strategy: 'OldestEmulationVersion' };
  const attributes = { driverName: 'disk.example.com', parameters: { iops: '3000' } };
  const candidate = { leaseName: 'leader', binaryVersion: '1.30.0', emulationVersion: '1.30.0', ...strategy };
  return {
    deviceClasses: api(resource, 'DeviceClass', 'deviceclasses', '', { spec: {} }),
    resourceClaims: api(resource, 'ResourceClaim', 'resourceclaims', namespaced, { spec: {} }),
    volumeAttributesClasses: api(storage, 'VolumeAttributesClass', 'volumeattributesclasses', '', attributes),
    leaseCandidates: api(coordination, 'LeaseCandidate', 'leasecandidates', namespaced, { spec: candidate }),
  };
}

// In every pair, only the new release serves the subresource pods/resize.
const SKEWS: Record<string, Skew> = {
  '1.31,1.32': {
    oldFlags: ['--feature-gates=CoordinatedLeaderElection=true', '--runtime-config=coordination.k8s.io/v1alpha1=true'],
    newFlags: [
      '--feature-gates=DynamicResourceAllocation=true,VolumeAttributesClass=true',
      '--feature-gates=InPlacePodVerticalScaling=true,PodLevelResources=true',
      '--runtime-config=resource.k8s.io/v1beta1=true,storage.k8s.io/v1beta1=true',
    ],
    ...apis({ resource: 'v1beta1', storage: 'v1beta1', coordination: 'v1alpha1' }),
    newField: { name: 'resources', podSpec: { containers: [CONTAINER], resources: { limits: { cpu: '1' } } } },
  },
  '1.32,1.33': {
    oldFlags: ['--feature-gates=CoordinatedLeaderElection=true', '--runtime-config=coordination.k8s.io/v1alpha2=true'],
    newFlags: [
      '--feature-gates=DynamicResourceAllocation=true,VolumeAttributesClass=true,ContainerStopSignals=true',
      '--runtime-config=resource.k8s.io/v1beta1=true,storage.k8s.io/v1beta1=true',
    ],
    ...apis({ resource: 'v1beta1', storage: 'v1beta1', coordination: 'v1alpha2' }),
    newField: {
      name: 'stopSignal',
      podSpec: { os: { name: 'linux' }, containers: [{ ...CONTAINER, lifecycle: { stopSignal: 'SIGUSR1' } }] },
    },
  },
  '1.33,1.34': {
    oldFlags: [
      '--feature-gates=CoordinatedLeaderElection=true,InPlacePodVerticalScaling=false',
      '--runtime-config=coordination.k8s.io/v1beta1=true',
    ],
    newFlags: ['--feature-gates=HostnameOverride=true'],
    ...apis({ resource: 'v1', storage: 'v1', coordination: 'v1beta1' }),
    newField: { name: 'hostnameOverride', podSpec: { containers: [CONTAINER], hostnameOverride: 'chosen-name' } },
  },
};

export function skewBetween(oldVersion: string, newVersion: string): Skew {
  const skew = SKEWS[`${oldVersion},${newVersion}`];
  if (!skew)
    throw new Error(`${oldVersion},${newVersion} is not one of the known pairs: ${Object.keys(SKEWS).join(' ')}`);
  return skew;
}

export function podTemplateWithNewField({ newField }: Skew, name: string) {
  return { apiVersion: 'v1', kind: 'PodTemplate', metadata: { name }, template: { spec: newField.podSpec } };
}

export function hasNewField({ newField }: Skew, podTemplate: any): boolean {
  // An empty object doesn't count: every container has `resources: {}`.
  return new RegExp(`"${newField.name}":(?!\\{\\})`).test(JSON.stringify(podTemplate.template.spec));
}
